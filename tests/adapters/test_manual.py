"""The manual's programs, compiled and run as they stand."""

import subprocess

import numpy as np
import pytest

from benchmarks.replay import ADAPTERS
from tests.adapters.c_library import WARNINGS
from tests.docs.manual import PAGES
from tests.toy_bundles import ladder_bundle, own_key, runtime_of
from tests.toy_games import need
from tiltyard.monsters.runtime.difficulty import Player


def example(page, language):
    (found,) = (one.content for one in PAGES[page] if (one.type, one.info) == ("fence", language))
    return found


def in_cpp(folder, installed):
    need("g++")
    (folder / "game.cpp").write_text(example("engines.md", "cpp"))
    files = f"-I{ADAPTERS / 'cpp'}", "game.cpp", "-o", "game", "-lcrypto"
    subprocess.run(["g++", "-std=c++17", *WARNINGS, *files], cwd=folder, check=True)
    return [folder / "game"]


def in_c(folder, installed):
    (folder / "game.c").write_text(example("c-interface.md", "c"))
    (folder / "CMakeLists.txt").write_text(example("c-interface.md", "cmake"))
    options = f"-DCMAKE_PREFIX_PATH={installed}", f"-DCMAKE_C_FLAGS=-std=c99 {' '.join(WARNINGS)}"
    subprocess.run(["cmake", "-S", folder, "-B", folder / "build", *options], check=True)
    subprocess.run(["cmake", "--build", folder / "build"], check=True)
    return [folder / "build/game"]


@pytest.mark.parametrize("build", [in_cpp, in_c])
def test_an_example_acts_as_python_does_and_says_why_a_bundle_is_refused(
    build, installed, tmp_path
):
    game, python = build(tmp_path, installed), runtime_of(ladder_bundle())
    zeros = np.zeros((1, 3)), np.zeros((1, 2)), np.ones(1, int)
    (action,) = python.decide([python.begin(Player("robin"))], zeros)
    said = subprocess.check_output([*game, ladder_bundle(), own_key()], text=True)
    assert said == f"{python.actions[action]}\n"
    refused = subprocess.run([*game, ladder_bundle(), "f" * 64], capture_output=True, check=False)
    assert (refused.returncode, b"which is not trusted" in refused.stderr) == (1, True)
