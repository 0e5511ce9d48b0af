"""The fast paths, compiled by numba. Tests hold each to the torch code that defines it."""
