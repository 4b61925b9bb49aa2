"""Remedies: what to change, what stands in its way, what it would gain, and the forms in which a user applies it."""
