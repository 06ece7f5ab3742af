"""The scikit-learn classes: they check input, encode labels and call a solver."""
