"""The algorithms, networks and roles that are particular to games."""
