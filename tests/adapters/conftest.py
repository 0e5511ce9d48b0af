from functools import cache

import pytest

from benchmarks.replay import build_cpp, build_csharp
from tests.toy_games import need


@pytest.fixture(scope="session")
def cores(tmp_path_factory):
    """Gives the command that replays calls in a language's core, which is built once."""

    @cache
    def built(language):
        folder = tmp_path_factory.mktemp("core")
        if language == "C#":
            need("mcs", "mono")
            return build_csharp(folder)
        need("g++", "cmake")
        return build_cpp(folder, "-ffast-math", "-D_GLIBCXX_ASSERTIONS")  # as engines compile

    return built


@pytest.fixture(params=["C++", "C#"])
def core(request, cores):
    return cores(request.param)
