# A2C balances CartPole-v1.
env:
  id: CartPole-v1
  count: 32
policy:
  name: a2c:A2C
  lr: 3e-3
collect:
  actors: 1
  steps: 32
eval:
  every: 10
  episodes: 32
stop:
  return: 495
  steps: 500_000
