"""A designer's rules: the file, its conditions, its signature, and its masks and scores."""
