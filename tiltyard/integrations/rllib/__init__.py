"""RLlib's environments, modules and checkpoints. Nothing here starts a Ray."""
