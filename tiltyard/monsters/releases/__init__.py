"""The studio's side of shipping: the registry, telemetry as evidence, and staged releases."""
