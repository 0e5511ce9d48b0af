# SmolLM2-135M-Instruct learns by rlvr alone to pick one fact out of four, in minutes on a CPU.
extend: rlvr
task:
  data: tiltyard.recipes.lookup_task:problems
  reward: tiltyard.recipes.lookup_task:right_city
policy:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  max_new_tokens: 12
  lr: 1e-4
  loss_aggregation: token  # No completion is long enough to drown out the others.
stop:
  updates: 60
