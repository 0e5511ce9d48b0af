"""What happens after export: the registry, staged releases, telemetry, and retraining on drift."""
