# RLVR with the objective of DAPO (arXiv:2503.14476): give policy.model and task.data.
extend: rlvr
policy:
  group_size: 16
  refills: 9  # the paper samples until the batch is full
  loss_aggregation: token
  clip: 0.2
  clip_high: 0.28
  minibatches: 4  # the paper has 16, of a batch of 8,192 completions
  overlong_penalty: 1
  overlong_buffer: 0.2  # the paper's 4,096 of 20,480 tokens
