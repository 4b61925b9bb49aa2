"""The reports on this machine and this Python: `check`, `gpus` and the Python API."""
