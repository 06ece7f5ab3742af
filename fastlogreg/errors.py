"""The warnings that fastlogreg adds to scikit-learn's."""

from collections.abc import Iterable

from sklearn.exceptions import ConvergenceWarning


class SeparationWarning(ConvergenceWarning):
    """Some columns predict the label perfectly, so an unpenalised fit has no optimum.

    `columns` lists their positions in X.
    """

    def __init__(self, message: str = "", columns: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.columns = [int(column) for column in columns]
