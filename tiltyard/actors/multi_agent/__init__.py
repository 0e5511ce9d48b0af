"""The roles of a game that has turns, several policies or opponents."""
