# PPO for any MiniGrid task. Give env.id, such as MiniGrid-Empty-8x8-v0.
# It needs the minigrid extra.
env:
  id: MiniGrid-DoorKey-6x6-v0
  count: 16
policy:
  name: ppo
  lr: 1e-3
  epochs: 4
  minibatch: 256
  target_kl: null
collect:
  steps: 128
eval:
  every: 25
  episodes: 16
stop:
  steps: 200_000
