"""Plays a game against a monster, to find what players would."""
