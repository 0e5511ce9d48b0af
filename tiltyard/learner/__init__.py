"""The learner role, its replay, and the checks on its health."""
