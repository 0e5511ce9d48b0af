"""What makes a monster's lessons: lore, the planner, and the curation of its plans."""
