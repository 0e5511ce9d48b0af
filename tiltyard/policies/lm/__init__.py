"""What the language-model policies stand on: the model, sampling and scoring."""
