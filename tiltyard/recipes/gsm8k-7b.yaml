# SRL and then RLVR for Qwen2.5-7B-Instruct on one GPU of 24 GB or more: give task.data.
extend: srl-rlvr
task:
  reward: math
policy:
  model: Qwen/Qwen2.5-7B-Instruct
  dtype: bfloat16
  max_new_tokens: 384
  loss_aggregation: token  # Long working then weighs as much for each token as a short reply.
collect:
  steps: 128
learner:
  device: cuda
eval:
  episodes: 256
stages:
  - name: srl
    policy.lr: 1.5e-5
  - name: rlvr
    policy.lr: 5e-6
