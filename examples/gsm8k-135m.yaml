# SRL and then RLVR for SmolLM2-135M on a CPU, within an hour: give GSM8K as task.data.
task:
  eval_share: 0.16
  reward: {math: 1, "arithmetic_reward:sound_working": 1}
  # So small a model has no use for a thought, and would parrot the default prompt's form.
  step_prefill: <think></think>
  step_prompt: "{problem}\n{steps}\nGive one short sentence with one calculation."
policy:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  lr: 5e-4
  temperature: 0.8
  max_new_tokens: 48
  kl_coef: 0  # a reference pass is a fifth of an update's time
  refills: 0
collect:
  steps: 32
eval:
  every: null
  episodes: 64
checkpoint:
  every: 5
stages:
  - name: srl
    stop.updates: 44
  - name: rlvr
    task.step_weight: 0.2  # So small a model almost never finds the answer.
    stop.updates: 24
