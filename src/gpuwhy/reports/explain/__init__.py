"""The report on pasted text."""
