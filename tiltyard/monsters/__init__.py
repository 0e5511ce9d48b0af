"""The game product: from lore and rules to a monster that ships. No lower layer imports it."""
