"""`train`, `load`, `evaluate` and `export_model`: reading a recipe, stages and resuming."""
