"""Turns a profiler's trace into the facts of a job. Its times are in microseconds until they become facts."""
