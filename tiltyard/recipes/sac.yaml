# SAC for any environment with continuous actions: give env.id.
env:
  count: 1
policy:
  name: sac
  normalise_observations: true  # since the scales of a new environment are unknown
collect:
  actors: 1  # learning takes most of SAC's time
  steps: 50
eval:
  every: 100
  episodes: 10
checkpoint:
  every: 1000
stop:
  steps: 100_000
