# monster, with SmolLM2-135M-Instruct as the language model. It is sized for two hours on two cores.
# The model's stages end by the clock, so a slower machine learns less and is not late.
extend: monster
policy:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  chat_template: false  # Its tags would be an eighth of every step.
  lora_rank: 16
  lora_alpha: 32
  micro_batch_tokens: 1536
task:
  terse: true
compare:
  episodes: 32  # These are the fights that the model's stages have played already.
stages:
  - name: generate
    generate.scenarios: 120
  - curate
  - name: sft
    task.varied_habits: 0.25
    policy.lr: {start: 7e-4, end: 2e-4, warmup: 10}
    collect.steps: 16
    eval: {every: null, episodes: 32}
    checkpoint.every: 50
    stop: {updates: null, seconds: 1980}
  - name: srl
    policy:
      lr: 3e-4
      minibatches: 2
      head_start: 12_000_000
      expert_lr: {start: 3e-3, end: 1e-3, updates: 400}
      expert_entropy_coef: {start: 0.04, end: 0.015, updates: 400}
    collect.steps: 32
    eval: {every: null, episodes: 32}
    checkpoint.every: 20
    stop: {updates: null, seconds: 1260}
  - name: rlvr
    policy:
      lr: {start: 3e-4, end: 0, warmup: 2}
      minibatches: 2
    collect.steps: 32
    eval: {every: null, episodes: 32}
    checkpoint.every: 10
    stop: {updates: null, seconds: 660}
  - name: distil
    policy: {epochs: 8, minibatch: 128}
    env.count: 64
    collect: {actors: 2, steps: 16}
    checkpoint.every: 5
    stop: {updates: null, seconds: 660}
  - refine
