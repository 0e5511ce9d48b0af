# Benchmark: SAC on HalfCheetah-v5, with a gradient step for each step. Needs the mujoco extra.
env:
  id: HalfCheetah-v5
  count: 1
policy:
  name: sac
  hidden: [256, 256]
  minibatch: 256
  replay_ratio: 1
  warmup_steps: 100
collect:
  actors: 1
  steps: 50
  max_lag: 1
learner:
  threads: 2
eval:
  every: 200
  episodes: 1
stop:
  steps: 20_000
