"""The report on a profiler's trace."""
