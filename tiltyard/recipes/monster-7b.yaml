# monster, with Qwen2.5-7B-Instruct as the language model, on one GPU of 24 GB or more.
extend: monster
policy:
  model: Qwen/Qwen2.5-7B-Instruct
  dtype: bfloat16
  lora_rank: 16
  lora_alpha: 32
  temperature: 0.7
  max_new_tokens: 192
  micro_batch_tokens: null
eval:
  episodes: 100
stages:
  - name: generate
    generate.scenarios: 400
  - curate
  - name: sft
    policy.lr: {start: 2e-4, end: 0}
    collect.steps: 32
    learner.device: cuda
    eval.every: 200
    checkpoint.every: 50
    stop.updates: 400
  - name: srl
    policy.lr: 1e-4
    collect.steps: 128
    learner.device: cuda
    checkpoint.every: 20
    aws.instance: ml.g5.2xlarge
  - name: rlvr
    policy.lr: {start: 1e-4, end: 0, warmup: 3}
    learner.device: cuda
    aws.instance: ml.p4d.24xlarge  # its eight GPUs each play a share of an update's fights
  - name: distil
    env.count: 64
    collect: {gpus: 1, max_lag: 0}
    learner.device: cpu
  - refine
