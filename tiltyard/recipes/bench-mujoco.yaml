# Benchmark: PPO on HalfCheetah-v5, with small minibatches. Needs the mujoco extra.
env:
  id: HalfCheetah-v5
  count: 16
policy:
  name: ppo
  epochs: 10
  minibatch: 64
  target_kl: null
collect:
  actors: 2
  steps: 128
eval:
  every: 200
stop:
  steps: 300_000
