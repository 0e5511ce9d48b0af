"""Runs a bundle's monster in a game, with neither torch, Ray nor numba.

`adapters/cpp/tiltyard/` and `adapters/unity/Runtime/Core/` hold the same runtime in C++ and C#.
Each module here names its counterparts there. Change all three together.
"""
