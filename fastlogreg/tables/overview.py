"""The table of every column: its type, and what became of it."""

import pandas as pd

from fastlogreg.files.notices import counted
from fastlogreg.tables.dataset import Dataset
from fastlogreg.tables.features import CONSTANT_NOTE, Preprocessor


def column_table(data: Dataset, preprocessor: Preprocessor) -> pd.DataFrame:
    """A row for each column of the training table, in its order, with its `type` and its `use`."""
    encoders = {encoder.column: encoder for encoder in preprocessor.encoders}
    rows = {}
    for name, finding in data.findings.items():
        if name in encoders:
            notes = ["feature", finding.note, encoders[name].note]
        else:
            notes = [CONSTANT_NOTE if name in data.features else finding.note]
        rows[name] = finding.type, "; ".join(filter(None, notes))
    if preprocessor.indices is not None:
        rows["indices"] = "number", counted(len(preprocessor.indices), "feature")
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="column"), ["type", "use"])
