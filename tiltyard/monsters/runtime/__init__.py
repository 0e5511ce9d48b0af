"""Runs a bundle's monster in a game, with neither torch nor Ray."""
