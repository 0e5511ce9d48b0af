"""Exports a trained monster as a bundle, which the runtime loads."""
