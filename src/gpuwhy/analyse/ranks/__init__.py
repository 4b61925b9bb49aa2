"""Facts about a job with several ranks."""
