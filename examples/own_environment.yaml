# PPO on the grid walk. Modules beside a recipe are found by their name.
extend: ppo
env:
  id: own_environment:GridWalk
  kwargs: {size: 6}
eval:
  every: 2
  episodes: 32
stop:
  return: 0.9
  steps: 200_000
