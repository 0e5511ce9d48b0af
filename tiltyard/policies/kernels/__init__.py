"""Compiled parts that the policies' fast paths share."""
