"""A designer's rules: the file, its conditions, its signature, and the masks and scores it makes."""
