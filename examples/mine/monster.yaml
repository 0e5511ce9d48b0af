# The troll, from its lore. Build the game first: make -C examples/mine
extend: monster
env:
  kwargs:
    command: ./mine
    scenarios: scenarios.yaml
rules:
  file: rules.yaml
lore:
  store: lore.md
compare:
  recipe: game
generate:  # a game in another process is slower to play, and this one is soon learned
  practice: 2_000_000
stages.refine.stop.steps: 3_000_000
stages.srl:
  policy.head_start: 2_500_000
  stop.updates: 100
stages.rlvr.stop.updates: 100
aws:
  include: game.yaml  # which the program reads
