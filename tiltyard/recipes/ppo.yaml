# PPO for any environment: give env.id.
env:
  count: 8
policy:
  name: ppo
  normalise_observations: true  # since the scales of a new environment are unknown
  normalise_rewards: true
collect:
  steps: 256
stop:
  steps: 1_000_000
