# The yeti, from its lore. Godot's fights cannot be replayed, so no planner takes part.
extend: monster-ppo
env:
  id: tiltyard/Game-v0
  count: 64
  kwargs:
    listen: 7000
rules:
  file: rules.yaml
lore:
  store: lore.md
policy:
  lr: {start: 2e-3, end: 0}
  minibatch: 512
  epochs: 6
  gamma: 0.97
  gae_lambda: 0.95
  entropy_coef: 0.005
  lore_coef: 0.5
  lore_lr: 0.2  # These updates are small and many.
collect:
  steps: 32
eval:
  every: 50
stop:
  steps: 900_000
targets:
  success_rate: {min: 0.85}
