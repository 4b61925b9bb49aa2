"""Starts a job with the probe in it, and stays beside it to its end."""
