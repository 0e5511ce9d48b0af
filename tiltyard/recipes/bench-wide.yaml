# Benchmark: PPO on 256 CartPoles, with large minibatches.
env:
  id: CartPole-v1
  count: 256
policy:
  name: ppo
  epochs: 2
  minibatch: 4096
  target_kl: null
collect:
  actors: 1
  steps: 64
  max_lag: 1
eval:
  every: 200
checkpoint:
  every: 200
stop:
  steps: 10_000_000
