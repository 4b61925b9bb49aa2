"""The report on the jobs that are running now."""
