"""Whether an optimum exists: the unpenalised columns must not separate the classes."""
