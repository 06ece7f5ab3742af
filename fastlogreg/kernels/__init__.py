"""All Numba code. Nothing here checks its input: callers do."""
