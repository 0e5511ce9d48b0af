"""A designer's rules: their file and signature, their conditions, and their masks and scores."""
