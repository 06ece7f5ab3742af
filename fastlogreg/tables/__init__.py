"""From the typed columns of a table to the matrix that a model is fitted on."""
