# The vampire, against parties that are stronger and more skilled than those of the arena's lessons.
extend: monster
env:
  kwargs:
    species: vampire
    scenarios: scenarios.yaml
generate:
  scenarios: 1000  # There are many more kinds of fight than in the arena's last lesson.
