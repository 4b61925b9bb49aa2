"""Remedies for a job that runs out of GPU memory, or spills into RAM."""
