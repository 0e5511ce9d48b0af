"""What `import tiltyard` and the command line both call."""
