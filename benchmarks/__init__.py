"""Tiltyard beside its peers: the same work, on the same machine, one after another."""
