# PPO for any Atari game, with CleanRL's settings. Give env.id, such as ALE/Pong-v5.
# It needs the atari extra.
env:
  id: ALE/Breakout-v5
  count: 8
  kwargs:  # Both apply to learning alone. The score is that of the whole game, unclipped.
    episodic_life: true
    reward_clipping: true
policy:
  name: ppo
  hidden: []  # The policy and the value read the Nature network's 512 features directly.
  lr: {start: 2.5e-4, end: 0}
  adam_epsilon: 1e-5
  clip: 0.1
  value_clip: 0.1
  value_coef: 0.25  # CleanRL halves the squared error, and then weighs it by 0.5.
  epochs: 4
  minibatch: 256
  target_kl: null
collect:
  steps: 128
eval:
  every: 250
  episodes: 8
stop:
  steps: 10_000_000
