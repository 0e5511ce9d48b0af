"""The planner: plays scenarios step by step, by search or by a language model."""
