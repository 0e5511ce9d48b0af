"""The algorithms, their networks and their objectives."""
