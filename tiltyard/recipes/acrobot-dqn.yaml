# DQN swings up Acrobot-v1.
extend: dqn
env:
  id: Acrobot-v1
policy:
  lr: {start: 5e-4, end: 0}
  epsilon: {start: 1.0, end: 0.02, steps: 50_000}
eval:
  every: 200
stop:
  steps: 500_000
