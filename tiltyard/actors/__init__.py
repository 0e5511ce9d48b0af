"""The roles around the learner: collector, evaluator and command."""
