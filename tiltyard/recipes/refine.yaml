# PPO that keeps a monster in character: give env.kwargs.lore, and init to start from a network.
extend: game
env:
  id: tiltyard/Arena-v0
  kwargs:
    stagger: true  # Otherwise it tunes its opening to holds that a shipped monster does not get.
policy:
  name: ppo-lagrangian
  lr: {start: 2e-3, end: 0}
  minibatch: 512
  gamma: 0.996  # A win comes some 250 ticks after the first blow.
  gae_lambda: 0.9
curriculum:
  enabled: false
eval:
  every: null  # The last weights are the best, and a few fights could pick earlier ones by luck.
stop:
  steps: 8_000_000
targets:
  lore_adherence: {min: 0.9}
  violation_rate: {max: 0}
