# What `tiltyard harden` runs: PPO from a monster's weights, with exploits and noise mixed in.
extend: retrain
env:
  kwargs:
    noise: 0.02
policy:
  entropy_coef: 0.03  # the answer to an exploit is often an action that it had given up
eval:
  every: null  # it scores ordinary fights, by which the first weights might well be the best
