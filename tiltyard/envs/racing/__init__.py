"""`tiltyard/Racing-v0`: one car against the clock, on a generated circuit or a real one."""
