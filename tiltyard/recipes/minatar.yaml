# PPO for any MinAtar game. Give env.id, such as MinAtar/Freeway-v1. It needs the minatar extra.
env:
  id: MinAtar/Breakout-v1
  count: 32
policy:
  name: ppo
  hidden: []  # The policy and the value read the convolutions' 128 features directly.
  lr: 1e-3
  adam_epsilon: 1e-5
  epochs: 4
  minibatch: 256
  target_kl: null
collect:
  steps: 64
eval:
  every: 50
  episodes: 32
stop:
  steps: 1_000_000
