# A tiny transformer learns arithmetic by sft, srl and rlvr, in minutes and with no download.
task:
  data: tiltyard.recipes.reasoning_task:problems
  reward: exact
  stepwise: true
  step_prompt: "{problem}\n{steps}"
  max_turns: 6
policy:
  model: tiltyard.recipes.reasoning_task:tiny_model
  lora_rank: null
  max_new_tokens: 10
  micro_batch_tokens: 8192
eval:
  episodes: 200
checkpoint:
  every: 200
stages:
  - name: sft  # a warm-up: it ends once a third of the held-out problems are solved
    policy.lr: {start: 3e-3, end: 1e-3, updates: 400}
    policy.rank_by: reward
    collect.steps: 64
    eval: {every: 5, episodes: 100}
    stop: {return: 0.33, updates: 2000}
  - name: srl
    # Without the entropy bonus, a sure model finds no right step to be rewarded for.
    policy: {lr: 3e-4, entropy_coef: 0.1, refills: 0}
    collect.steps: 256
    eval.every: 50
    stop.updates: 400
  - name: rlvr
    policy: {lr: 1e-4, kl_coef: 0.1, entropy_coef: 0.01, refills: 0}
    policy.loss_aggregation: token
    task.step_weight: 0.2  # A wrong answer still earns something for its right steps.
    collect.steps: 128
    eval.every: 20
    stop.updates: 40
