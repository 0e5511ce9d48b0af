# PPO for a game of your own: give env.kwargs.command, or env.kwargs.game.
extend: ppo
env:
  id: tiltyard/Game-v0
  count: 256
policy:
  lr: {start: 1e-3, end: 0}
  epochs: 2
  minibatch: 2048
  entropy_coef: 0.01
  target_kl: null
  hidden: [96, 96]
  activation: relu
collect:
  actors: 1
  steps: 64
  max_lag: 1
eval:
  every: 25
  episodes: 128
stop:
  steps: 2_000_000
