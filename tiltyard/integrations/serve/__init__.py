"""A trained model behind Ray Serve."""
