# What a monster could win in character: refine, with the behaviours of its lore as hard rules.
extend: refine
env:
  kwargs:
    hard_lore: true
policy:
  name: ppo
