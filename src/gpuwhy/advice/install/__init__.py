"""Which build of PyTorch or driver to install, and the commands for it."""
