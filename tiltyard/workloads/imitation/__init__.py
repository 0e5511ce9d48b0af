"""Runs that learn from demonstrations: their sources, their store, and their roles."""
