"""A run as one trial of many, for `tiltyard sweep` and for a Tuner of the user's own."""
