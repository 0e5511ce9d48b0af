# PPO learns PettingZoo's Connect Four by playing its own earlier checkpoints.
env:
  id: pettingzoo.classic.connect_four_v3:raw_env
  count: 256
policy:
  name: ppo
  hidden: [256, 128]
  activation: relu
  lr: {start: 0.002, end: 0}
  entropy_coef: 0.05
  gamma: 0.95
  gae_lambda: 0.8
  minibatch: 512
  epochs: 2
  target_kl: null
collect:
  steps: 32
self_play:
  enabled: true
  every: 10
  latest: 0.7
eval:
  every: 50
  episodes: 200
  opponent: [random, "tiltyard.recipes.connect_four_opponents:look_ahead"]
stop:
  steps: 2_000_000
