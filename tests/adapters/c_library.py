"""Builds the C library, and programs that use it."""

import subprocess

from benchmarks.replay import ADAPTERS
from tests.toy_games import need

WARNINGS = "-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror"


def install(folder):
    """Builds it without optimisation, which is far quicker, and returns where it is installed."""
    need("g++", "cmake")
    flags = " ".join([*WARNINGS, "-D_GLIBCXX_ASSERTIONS"])
    options = "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_INSTALL_LIBDIR=lib", f"-DCMAKE_CXX_FLAGS={flags}"
    build, prefix = folder / "build", folder / "installed"
    subprocess.run(["cmake", "-S", ADAPTERS / "c", "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    subprocess.run(["cmake", "--install", build, "--prefix", prefix], check=True)
    return prefix


def compile_c(source, folder, installed):
    """Compiles strict C99, or C++ if the file's name says so, and returns the program."""
    compiler = ("gcc", "-std=c99") if source.suffix == ".c" else ("g++", "-std=c++17")
    library = f"-L{installed}/lib", f"-Wl,-rpath,{installed}/lib", "-ltiltyard"
    files = f"-I{installed}/include", source, "-o", folder / source.stem
    subprocess.run([*compiler, *WARNINGS, *files, *library], check=True)
    return folder / source.stem
