"""Remedies for a slow job, and what each would gain."""
