"""Remedies for a model, a tensor or a rank that is on the wrong device."""
