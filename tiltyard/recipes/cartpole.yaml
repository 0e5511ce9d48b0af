# PPO balances CartPole-v1 in a few seconds.
extend: ppo
env:
  id: CartPole-v1
eval:
  every: 2
  episodes: 32
stop:
  return: 495  # the task counts as solved from 475; the rest is a margin for other seeds
  steps: 500_000
