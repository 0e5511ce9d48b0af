# From lore and rules to a small policy in character, offline: env.kwargs.species=NAME or FILE.
env:
  id: tiltyard/Arena-v0
policy:
  model: tiltyard.recipes.monster_model:tiny_model
  lora_rank: 32
  lora_alpha: 64
  temperature: 0.5
  max_new_tokens: 16
  micro_batch_tokens: 8192
eval:
  episodes: 200
compare:
  recipe: arena
stages:
  - name: generate
    generate.scenarios: 300
  - curate
  - name: sft
    policy.lr: {start: 5e-3, end: 0}
    collect.steps: 64
    eval.every: null
    checkpoint.every: 500
    stop.updates: 200
  - name: srl  # The expert practises, and then the model learns its steps.
    policy:
      name: expert-iteration
      lr: 4e-3
      minibatches: 4
      branch_temperature: null
      practice: 32_768
      head_start: 6_000_000
      expert_lr: {start: 3e-3, end: 1e-3}
      expert_entropy_coef: {start: 0.04, end: 0.015}
    collect.steps: 256
    eval.every: null
    checkpoint.every: 100
    stop.updates: 220
  - name: rlvr  # Each move is also tried in a copy of the fight.
    policy:
      name: expert-iteration
      lr: {start: 4e-3, end: 0, warmup: 3}
      minibatches: 4
      expert_lr: {start: 1e-3, end: 0}
      expert_entropy_coef: {start: 0.015, end: 0.005}
    collect.steps: 256
    eval.every: null
    checkpoint.every: 50
    stop.updates: 150
    targets:
      success_rate: {min: 0.9}
      mean_return: {min: 0.8}
      reward_variance: {max: 0.1}
      violation_rate: {max: 0.05}
  - name: distil
    policy.lr: {start: 3e-3, end: 0}
    env.count: 256
    collect: {actors: 1, steps: 32, max_lag: 1}
    eval.every: 10
    stop.updates: 60
    targets:
      success_rate: {min: 0.85}
      violation_rate: {max: 0}
  - name: refine  # as in the recipe refine, from the distilled network
    policy:
      name: ppo-lagrangian
      lr: {start: 2e-3, end: 0}
      epochs: 2
      minibatch: 512
      gamma: 0.996
      gae_lambda: 0.9
      target_kl: null
      normalise_rewards: true
    env.kwargs.stagger: true
    env.count: 256
    curriculum.enabled: false
    collect: {actors: 1, steps: 64, max_lag: 1}
    eval.every: null
    stop.steps: 8_000_000
    targets:
      success_rate: {min: 0.85}
      violation_rate: {max: 0}
