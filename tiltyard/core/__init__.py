"""What every layer shares: payloads, config, spaces, seeds and errors. It imports no torch."""
