"""Records what fills GPU memory, and what was left on the CPU."""
