"""SageMaker's contracts, and the state machine that runs a recipe's jobs."""
