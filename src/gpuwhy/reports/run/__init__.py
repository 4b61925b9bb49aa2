"""The report on a recorded job: `run` and `show`."""
