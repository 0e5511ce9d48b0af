# A monster learns to fight, lesson by lesson: env.kwargs.species=NAME or FILE.
extend: game
env:
  id: tiltyard/Arena-v0
policy:
  lr: {start: 1e-3, end: 0, steps: 4_000_000}
stop:
  steps: 4_000_000
targets:
  success_rate: {min: 0.8}
  violation_rate: {max: 0}
