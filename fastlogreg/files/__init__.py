"""From the bytes of a file, or from a DataFrame, to batches of typed columns."""
