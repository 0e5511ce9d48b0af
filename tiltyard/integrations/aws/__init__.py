"""A recipe on AWS: its plan, and what its jobs do."""
