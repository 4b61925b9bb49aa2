"""Reads what torch.profiler writes, in little memory."""
