# A game in C++. Build it first: make -C examples/mine
extend: game
env:
  kwargs:
    command: ./mine
rules:
  file: rules.yaml
policy:
  lr: {start: 1e-3, end: 0}
stop:
  steps: 1_000_000
targets:
  success_rate: {min: 0.9}
aws:
  include: game.yaml  # which the program reads
