"""Text tasks: users' data, the prompts made from it, and the rewards."""
