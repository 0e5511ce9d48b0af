"""The fast path of a game's network on the CPU. `policy/tree_model.py` defines its result."""
