# A tiny transformer that thinks badly is put right by srl and then rlvr, with no download.
task:
  eval_data: tiltyard.recipes.thinking_task:validation_problems
  reward: exact
  stepwise: true
  step_prompt: "{problem}\n{steps}"
  step_prefill: <think>
  max_turns: 4
policy:
  model: tiltyard.recipes.thinking_task:tiny_model
  lora_rank: null
  temperature: 1
  max_new_tokens: 11  # A thought and a step just fit.
  micro_batch_tokens: 8192
eval:
  episodes: 200
checkpoint:
  every: 500
stages:
  - name: base  # This stands in for pretraining.
    task.data: tiltyard.recipes.thinking_task:source_solutions
    policy: {name: sft, lr: {start: 3e-3, end: 3e-4}, rank_by: reward}
    collect.steps: 32
    eval.every: null  # Every checkpoint scores at chance, and the last one thinks best.
    stop.updates: 1000
  - name: srl
    task.data: tiltyard.recipes.thinking_task:expert_solutions
    # A constant KL penalty keeps the model trying the results that it thinks less likely.
    policy: {lr: 6e-4, kl_coef: {start: 0.1, end: 0.1}, entropy_coef: 0, group_size: 8, refills: 1}
    collect.steps: 192
    eval.every: 20
    stop.updates: 100
  - name: rlvr
    task.data: tiltyard.recipes.thinking_task:answered_problems
    policy: {lr: 3e-4, kl_coef: 0, entropy_coef: 0, group_size: 8, refills: 0}
    policy.loss_aggregation: token
    collect.steps: 128
    eval.every: 10
    stop.updates: 60
