"""The Ray back end: the only folder that imports Ray."""
