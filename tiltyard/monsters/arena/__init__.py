"""`tiltyard/Arena-v0`: one monster against up to four players. It is a `Game` like any other."""
