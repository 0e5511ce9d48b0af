"""The Gymnasium adapter: any environment, as a batch that steps arrays. No torch."""
