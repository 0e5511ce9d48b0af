"""Lore: read from files, kept in a store, searched, and gathered into dossiers."""
