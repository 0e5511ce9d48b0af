"""The teachers of a monster: language models, the planner, and the curation of its plans."""
