# Benchmark: PPO on Breakout, with the Nature network. Needs the atari extra.
extend: atari
env:
  id: BreakoutNoFrameskip-v4
policy:
  lr: 2.5e-4
collect:
  actors: 2
eval:
  every: 200
  episodes: 2
  max_steps: 500
stop:
  steps: 50_000
