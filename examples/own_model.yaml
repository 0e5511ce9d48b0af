# CartPole with a model of your own.
extend: cartpole
policy:
  model: own_model:ResidualModel
  model_kwargs: {width: 48}
  normalise_observations: true  # since it is new, and has learned nothing on raw ones
