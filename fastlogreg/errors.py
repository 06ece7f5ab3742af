"""The warnings that fastlogreg adds to scikit-learn's."""

from sklearn.exceptions import ConvergenceWarning


class SeparationWarning(ConvergenceWarning):
    """Some columns predict the label perfectly, so an unpenalised fit has no optimum."""
