"""What can be said about a fit: whether it has an optimum, and how sure its coefficients are."""
