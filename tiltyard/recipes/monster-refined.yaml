# monster, with a KL penalty that keeps the refined network near the distilled one.
extend: monster
stages:
  - generate
  - curate
  - sft
  - srl
  - rlvr
  - distil
  - name: refine
    policy.start_kl_coef: 0.1
