# The troll, from its lore. Build the game first: make -C examples/mine
extend: monster
env:
  kwargs:
    command: ./mine
rules:
  file: rules.yaml
lore:
  store: lore.md
compare:
  recipe: game
