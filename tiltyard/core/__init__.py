"""What every layer shares: payloads, config, spaces, errors and the run folder. No torch."""
