"""Lore: split into passages, searched, read as behaviours, and gathered into dossiers."""
