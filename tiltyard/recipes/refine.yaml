# PPO that keeps a monster in character: give env.kwargs.lore, and init to start from a network.
extend: game
env:
  id: tiltyard/Arena-v0
policy:
  name: ppo-lagrangian
curriculum:
  enabled: false
stop:
  steps: 4_000_000
targets:
  lore_adherence: {min: 0.9}
  violation_rate: {max: 0}
