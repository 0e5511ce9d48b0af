"""Runs in which a language model learns from a task's data."""
