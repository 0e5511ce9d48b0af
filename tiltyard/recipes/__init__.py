"""The shipped recipes, and the models and tasks that they name. Stored runs name these modules."""
