# Benchmark: PPO with a user's own model, on a slow Python environment.
env:
  id: tiltyard.recipes.custom_workload:BusyEnv
  count: 16
policy:
  name: ppo
  model: tiltyard.recipes.custom_workload:WideModel
  epochs: 4
  minibatch: 256
  target_kl: null
collect:
  actors: 2
  steps: 128
  max_lag: 1
eval:
  every: 200
stop:
  steps: 100_000
