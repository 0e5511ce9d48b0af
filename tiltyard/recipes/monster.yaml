# From lore and rules to a small policy in character, offline: env.kwargs.species=NAME or FILE.
env:
  id: tiltyard/Arena-v0
policy:
  model: tiltyard.recipes.monster_model:tiny_model
  lora_rank: 32
  lora_alpha: 64
  temperature: 1
  max_new_tokens: 16
  micro_batch_tokens: 8192
eval:
  episodes: 200
compare:
  recipe: arena
stages:
  - name: generate
    generate.scenarios: 1000
  - curate
  - name: sft
    policy.lr: {start: 5e-3, end: 0}
    collect.steps: 64
    eval.every: 500
    checkpoint.every: 500
    stop.updates: 2000
  - name: srl
    policy: {lr: 1e-4, refills: 0, kl_coef: 0.1}  # The KL keeps what sft has taught.
    collect.steps: 512
    eval.every: 20
    stop.updates: 40
    targets.similarity: {min: 0.85}
  - name: rlvr
    policy: {lr: 1e-4, refills: 0, kl_coef: 0.1}
    policy.loss_aggregation: token
    collect.steps: 64
    eval.every: 10
    checkpoint.every: 5
    stop.updates: 20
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
