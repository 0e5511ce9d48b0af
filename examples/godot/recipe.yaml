# A game in Godot, which attaches when you press Play. docs/godot.md says how to set it up.
extend: game
env:
  count: 64
  kwargs:
    listen: 7000
rules:
  file: rules.yaml
policy:
  lr: {start: 3e-3, end: 0}
  minibatch: 512
  epochs: 4
collect:
  steps: 32
eval:
  every: 50
stop:
  steps: 500_000
targets:
  success_rate: {min: 0.9}
