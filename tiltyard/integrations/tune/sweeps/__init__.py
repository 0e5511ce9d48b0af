"""`tiltyard sweep`: many trials of one recipe, ranked."""
