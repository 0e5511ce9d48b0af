"""Runs in which a policy plays a Gymnasium or PettingZoo environment."""
