"""The stages that train nothing: `generate` and `curate`."""
