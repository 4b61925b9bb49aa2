"""The one analyser of GPU work. A profiler's trace and the probe both feed it."""
