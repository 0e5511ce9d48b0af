# A monster learns to fight, lesson by lesson: env.kwargs.species=NAME or FILE.
extend: game
env:
  id: tiltyard/Arena-v0
stop:
  steps: 4_000_000
targets:
  success_rate: {min: 0.8}
  violation_rate: {max: 0}
