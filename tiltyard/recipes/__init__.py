"""The shipped recipes, and the reader of any recipe."""
