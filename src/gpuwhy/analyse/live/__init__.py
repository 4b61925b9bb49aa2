"""Facts about running jobs, from the readings of `watch`."""
