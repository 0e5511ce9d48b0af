# A small language model learns from a larger one: give policy.model, policy.teacher and task.data.
policy:
  name: distil
task:
  eval_share: 0.1
checkpoint:
  every: 10
stop:
  updates: 100
