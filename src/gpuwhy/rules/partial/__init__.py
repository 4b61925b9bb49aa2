"""Judging facts that are too few for a certain answer, as those of pasted text often are."""
