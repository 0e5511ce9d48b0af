"""Runs a bundle's monster in a game, with neither torch, Ray nor numba.

`adapters/cpp/tiltyard/` and `adapters/unity/Runtime/Core/` hold the same runtime in C++ and C#, so
change all three together. Their files have the same names as these modules, except that
`observations.py` is `senses` and `clocks` there, `monster.py` also holds `rules`, `telemetry.py`
also holds `recording` (`Recorder.cs`), and `runtime.py` is `MonsterRuntime.cs` in C#.
"""
