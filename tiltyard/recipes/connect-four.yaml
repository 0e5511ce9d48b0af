# PPO learns PettingZoo's Connect Four by playing its own earlier checkpoints.
env:
  id: pettingzoo.classic.connect_four_v3:env
  count: 128
policy:
  name: ppo
  model: tiltyard.recipes.connect_four_model:LineNetwork
  lr: {start: 0.005, end: 0}
  entropy_coef: 0.1  # or it would meet only the few positions that it plays into
  gamma: 0.9  # so that a quick win is worth more
  gae_lambda: 0.6
  minibatch: 256
  epochs: 3
  target_kl: null
collect:
  steps: 32
self_play:
  enabled: true
  every: 5
  latest: 0.7
eval:
  every: 20
  episodes: 200
  opponent: [random, "tiltyard.recipes.connect_four_opponents:look_ahead"]
stop:
  steps: 200_000
