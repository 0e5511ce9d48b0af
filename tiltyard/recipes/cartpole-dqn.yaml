# DQN balances CartPole-v1.
extend: dqn
env:
  id: CartPole-v1
eval:
  every: 10
  episodes: 32
stop:
  return: 495  # the task counts as solved from 475; the rest is a margin for other seeds
  steps: 300_000
