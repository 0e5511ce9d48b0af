"""Tiltyard with other systems: Ray Tune, RLlib, Ray Serve and AWS."""
