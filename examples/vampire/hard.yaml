# The vampire, against parties that are stronger and more skilled than those of the arena's lessons.
extend: monster
env:
  kwargs:
    species: vampire
    scenarios: scenarios.yaml
