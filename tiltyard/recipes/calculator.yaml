# SmolLM2-135M-Instruct learns by a short sft and then rlvr to call a tool for arithmetic.
task:
  tools: [tiltyard.recipes.calculator_task:calculator]
  eval_data: tiltyard.recipes.calculator_task:held_out_problems
  reward: exact
  max_turns: 2
policy:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  max_new_tokens: 56
  max_tokens: 320
eval:
  every: null
  episodes: 100
checkpoint:
  every: 4
stages:
  - name: sft
    task.data: tiltyard.recipes.calculator_task:demonstrations
    policy.lr: {start: 1e-3, end: 2e-4}
    collect.steps: 4
    stop.updates: 9
  - name: rlvr
    task.data: tiltyard.recipes.calculator_task:problems
    policy: {lr: 5e-5, group_size: 4, refills: 0}
    collect.steps: 32
    stop.updates: 8
