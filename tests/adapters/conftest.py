from functools import cache
from pathlib import Path

import pytest

from benchmarks.replay import build_cpp, build_csharp
from tests.adapters.c_library import compile_c, install
from tests.toy_games import need


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The folder that the C library is installed in."""
    return install(tmp_path_factory.mktemp("library"))


@pytest.fixture(scope="session")
def cores(tmp_path_factory, request):
    """Gives the command that replays calls in a language's core, which is built once."""

    @cache
    def built(language):
        folder = tmp_path_factory.mktemp("core")
        if language == "C":
            source = Path(__file__).with_name("replay.c")
            return [compile_c(source, folder, request.getfixturevalue("installed"))]
        if language == "C#":
            need("mcs", "mono")
            return build_csharp(folder)
        if language == "C# without SIMD":  # and with doubles for floats, as in some Unity builds
            mono, program = built("C#")
            return [mono, "--optimize=-simd,-float32", program]
        need("g++", "cmake")
        return build_cpp(folder, "-ffast-math", "-D_GLIBCXX_ASSERTIONS")  # as engines compile

    return built


@pytest.fixture(params=["C++", "C", "C#"])
def core(request, cores):
    return cores(request.param)
