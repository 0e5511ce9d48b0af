"""The branches of lanes.hpp that only MSVC takes, compiled by g++ with MSVC's macros."""

import platform
import subprocess

import pytest

from tests.running import ROOT
from tests.toy_games import need

TARGETS = {
    "x64": ["-D_M_X64", "-DHAS_SSE"],
    "Arm64": ["-D_M_ARM64"],
    "Arm64EC": ["-D_M_ARM64EC", "-D_M_X64"],
}


@pytest.mark.parametrize("target", TARGETS)
def test_each_target_of_msvc_computes_the_same(tmp_path, target):
    need("g++")
    flags = TARGETS[target]
    if "-DHAS_SSE" not in flags:
        (tmp_path / "emmintrin.h").write_text("#error MSVC refuses this header on Arm")
    elif platform.machine() != "x86_64":
        pytest.skip("SSE needs x86-64")
    folders = f"-I{tmp_path}", f"-I{ROOT}/adapters/cpp"
    source, program = ROOT / "tests/adapters/stand_ins/msvc.cpp", tmp_path / "lanes"
    subprocess.run(["g++", "-std=c++17", *flags, *folders, source, "-o", program], check=True)
    assert subprocess.check_output([program], text=True) == "4 0 1 nan, 31, 0 1 3 4 6"
