# CartPole with a model of your own.
extend: cartpole
policy:
  model: own_model:ResidualModel
  model_kwargs: {width: 48}
