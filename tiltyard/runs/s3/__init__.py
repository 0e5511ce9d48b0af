"""A run on S3: the driver writes a local mirror, and threads keep the bucket up with it."""
