# monster, and then PPO refines the distilled policy while keeping near it.
extend: monster
stages:
  - generate
  - curate
  - sft
  - srl
  - rlvr
  - distil
  - name: refine
    policy:
      name: ppo
      start_kl_coef: 0.1
      lr: {start: 3e-4, end: 0}
      epochs: 2
      minibatch: 2048
      target_kl: null
      hidden: [96, 96]
      activation: relu
    env.count: 256
    curriculum.enabled: false
    collect: {actors: 1, steps: 64, max_lag: 1}
    stop.steps: 1_000_000
