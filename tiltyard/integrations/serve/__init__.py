"""A trained model behind HTTP, in this process or on Ray Serve."""
