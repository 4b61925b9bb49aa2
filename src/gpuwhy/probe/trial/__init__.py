"""Changes the job's settings for `run --set` and `tune`, and times and stops a trial."""
