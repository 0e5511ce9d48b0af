# From lore to a network in character by PPO alone, for a game that cannot be saved or replayed.
extend: refine
curriculum:
  enabled: true
stages: [lore, refine]
