"""Assembles each command's report from facts and findings. Nothing here judges."""
