"""What the estimators do with Dask collections: read them for a fit or summary, predict, score."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastlogreg.estimators.classes import Arrange, Data, select_for_fit
from fastlogreg.estimators.lazy import for_workers, with_offset
from fastlogreg.kernels.threads import thread_count
from fastlogreg.labels import as_vector, check_classes, encode
from fastlogreg.sources.convert import per_row
from fastlogreg.sources.dask import Coding, DaskSource, Scan, scan
from fastlogreg.sources.dask_chunks import Chunks, Job
from fastlogreg.targets import Kind, Reading, as_target


def training_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    class_weight: Any,
    n_jobs: int | None,
    arrange: Arrange | None,
    reading: Reading,
) -> Data:
    """As `data.training_data`, from one scan of the chunks; or two, if their kinds differ."""
    chunks = _labelled(X, y, sample_weight, offset, n_jobs)
    scans = scan(chunks, reading)
    kind = _common_kind(list(scans.values()))
    reading.check(kind)
    reading = reading._replace(kind=kind)
    if any(each.kind is not kind for each in scans.values()):
        scans = scan(chunks, reading)
    classes, totals = _classes_and_totals(kind, list(scans.values()))
    order = arrange(classes, _label_type(scans)) if arrange else None
    chosen = select_for_fit(classes, totals, order, class_weight, offset)
    numbers = {label: at for at, label in enumerate(classes.tolist())}
    coding = Coding(numbers, chosen.places, chosen.multipliers, chosen.columns, reading)
    source = DaskSource(chunks, scans, coding, chosen.totals, thread_count(n_jobs))
    return chosen.data(source, classes)


def _common_kind(scans: list[Scan]) -> Kind:
    """The kind that y would have in one piece. A chunk of proportions may hold only 0 and 1."""
    kinds = {each.kind for each in scans}
    if len(kinds) == 1:
        return kinds.pop()
    if Kind.SOFT in kinds:
        return Kind.SOFT
    hard = [label for each in scans if each.kind is Kind.CLASSES for label in each.classes.tolist()]
    return Kind.PROPORTIONS if set(hard) <= {0, 1} else Kind.CLASSES


def _classes_and_totals(kind: Kind, scans: list[Scan]) -> tuple[np.ndarray, np.ndarray]:
    if kind is not Kind.CLASSES:
        return scans[0].classes, np.sum([each.totals for each in scans], axis=0)
    found = [each.classes for each in scans]
    alike = len({classes.dtype.kind in "US" for classes in found}) == 1
    classes, index, _ = encode(np.concatenate(found, dtype=None if alike else object))
    check_classes(classes, np.bincount(index, np.concatenate([each.counts for each in scans])))
    return classes, np.bincount(index, np.concatenate([each.totals for each in scans]))


def _labelled(
    X: Any, y: Any, sample_weight: Any, offset: Any, n_jobs: int | None, **others: Any
) -> Chunks:
    if not hasattr(y, "__dask_graph__"):
        y = as_target(y)
    elif y.ndim == 2 and y.shape[1] == 1:
        as_vector(np.zeros((1, 1)))  # its warning comes once here, not from each chunk at each pass
        y = getattr(y, "iloc", y)[:, 0]
    return Chunks(X, {"y": y, "sample_weight": sample_weight, "offset": offset} | others, n_jobs)


def _n_rows(X: Any, *others: Any) -> int:
    return int(X.shape[0])


def _run_grouped(coding: Coding, job: Job, arguments: tuple, n_rows: int, *blocks: Any) -> Any:
    *rest, groups = blocks
    return coding.run(job, (groups, *arguments), n_rows, *rest)


def grouped(
    source: Any, X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any, n_jobs: int | None
) -> Job:
    """The `gather` of the source made from these inputs, whose jobs also get their rows' groups."""
    if groups.ndim != 1:
        raise ValueError(f"groups must be one column; this one has {groups.ndim} dimensions.")
    chunks = _labelled(X, y, sample_weight, offset, n_jobs, groups=groups)
    sizes = chunks.scan(lambda at: _n_rows)  # a scan cuts the groups at X's boundaries

    def gather(job: Job, *arguments: Any, merge: Any) -> Any:
        run = partial(_run_grouped, source._coding, job, arguments)
        return chunks.reduce({at: partial(run, n_rows) for at, n_rows in sizes.items()}, merge)

    return gather


def _label_type(scans: dict[int, Scan]) -> Any:
    """An empty y that has the order of its categories, if it has one."""
    first, *others = (each.no_labels for each in scans.values())
    if getattr(first, "ordered", False) and any(other.dtype != first.dtype for other in others):
        raise ValueError(
            "The chunks of y have different ordered categories. Give them one CategoricalDtype."
        )
    return first


def _predict_chunk(method: Any, like: np.ndarray, X: Any, offset: Any) -> np.ndarray:
    return with_offset(method, X, offset) if X.shape[0] else like[:0]


def predict(model: Any, name: str, X: Any, offset: Any = None) -> Any:
    """A predict method's results as a Dask array, with a block for each of X's chunks."""
    method = getattr(for_workers(model), name)
    chunks = Chunks(X, {"offset": offset})
    # One row of zeros shows the results' shape and type, and any wrong columns, at once.
    if hasattr(X, "columns"):
        row = pd.DataFrame(np.zeros((1, len(X.columns))), columns=X.columns)
    else:
        row = np.zeros((1, model.n_features_in_ if np.isnan(X.shape[1]) else X.shape[1]))
    like = method(row) if offset is None else method(row, 0.0)
    return chunks.lazy(partial(_predict_chunk, method, like), like)


def _score_chunk(model: Any, X: Any, y: Any, weights: Any, offset: Any) -> tuple[float, float]:
    weights = per_row("sample_weight", 1 if weights is None else weights, X.shape[0])
    if not weights.any():
        return 0.0, 0.0
    return model.score(X, y, weights, offset) * weights.sum(), weights.sum()


def score(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
    """The accuracy, in one pass."""
    job = partial(_score_chunk, for_workers(model))
    parts = _labelled(X, y, sample_weight, offset, model.n_jobs).scan(lambda at: job)
    right, total = np.sum([(0.0, 0.0), *parts.values()], axis=0)
    if not total:
        raise ValueError("No row has any weight, so there is no accuracy.")
    return float(right / total)
