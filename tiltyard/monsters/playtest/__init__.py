"""Loads a trained monster, plays it in its game and records it, for the studio and the red team."""
