"""Traces the values that a job runs with to the flag, key, variable or line where its user sets them."""
