"""A folder or glob of files as one table: finding the files, and working through them."""

import glob
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import joblib
import pandas as pd
import pyarrow as pa

from fastlogreg.estimators.lazy import for_workers
from fastlogreg.files.batches import Batch, join
from fastlogreg.files.notices import collecting, counted, listing, notice
from fastlogreg.files.reading import read_batches
from fastlogreg.workflow.model import Model
from fastlogreg.workflow.options import Reading

# Takes a list and a title, and yields the items while it shows how far they have got.
Progress = Callable[[Sequence[Any], str], Iterable[Any]]

_TABLE_NAME = re.compile(r"(?i)([^.]*|.*\.(parquet|parq|pq|csv|tsv|part))(\.gz)?")
_MOST_NOTICES = 10  # about single files; a thousand files must not fill the screen
_CONNECT_SECONDS = 10  # a wrong address should fail soon


def silently(items: Sequence[Any], title: str) -> Iterable[Any]:
    return items


def is_partitioned(source: Any) -> bool:
    """Whether this names a folder, or is a glob."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = os.fspath(source)
    return os.path.isdir(path) or (glob.escape(path) != path and not os.path.exists(path))


def find_files(source: Any) -> list[str]:
    """The absolute paths of a folder's tables, or of a glob's matches; part 2 precedes part 10."""
    folder = os.path.isdir(source)
    pattern = os.path.join(glob.escape(os.fspath(source)), "**") if folder else os.fspath(source)
    paths = [
        os.path.abspath(path)
        for path in glob.glob(pattern, recursive=True)
        if os.path.isfile(path) and not os.path.basename(path).startswith("_")
    ]
    if folder:
        parts = {path: Path(os.path.relpath(path, source)).parts for path in paths}
        paths = [path for path in paths if not any(part[0] == "_" for part in parts[path])]
        others = {path for path in paths if not _TABLE_NAME.fullmatch(parts[path][-1])}
        if others:
            names = sorted(map(os.path.basename, others))
            notice(f"Skipped {listing(names)}: not Parquet or CSV by name. A glob takes any file.")
        paths = [path for path in paths if path not in others]
    if empty := {path for path in paths if not os.path.getsize(path)}:  # a partition with no rows
        notice(f"Skipped {listing(sorted(map(os.path.basename, empty)))}: empty.")
        paths = [path for path in paths if path not in empty]
    if not paths:
        raise ValueError(f"There is no Parquet or CSV file in {source}.")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))


def inputs(*sources: Any) -> list[Any]:
    """The sources, with each folder or glob replaced by its files."""
    each = (find_files(source) if is_partitioned(source) else [source] for source in sources)
    return [path for paths in each for path in paths]


def read_file(path: str, reading: Reading) -> Batch:
    """All of a file's rows. A folder named `column=value` above it adds that column."""
    batch = join(list(read_batches(path, reading)))
    if batch.matrix is not None:
        raise ValueError("LIBSVM text is read from one file, not from a folder. Join the files.")
    table = batch.table.select([n for n in batch.table.column_names if n != "__null_dask_index__"])
    for folder in Path(path).parents:
        name, equals, value = map(unquote, folder.name.partition("="))
        if not equals:
            break
        if name not in table.column_names:
            cell = "" if value == "__HIVE_DEFAULT_PARTITION__" else value
            table = table.add_column(0, name, pa.repeat(cell, len(table)))
    return replace(batch, table=table)


def on_file(job: Callable[..., Any], path: str, *arguments: Any) -> tuple[Any, list[str]]:
    """The result of job(path, ...), and the notices that it held back. Errors name the file."""
    try:
        with collecting(hold=True) as notices:
            return job(path, *arguments), notices
    except FileNotFoundError as error:
        raise ValueError(f"{path} is missing. Every worker must see it at that path.") from error
    except ValueError as error:
        raise ValueError(f"In {path}: {error}") from error


@contextmanager
def connected(address: str | None, source: Any) -> Iterator[None]:
    """Send the work to the Dask scheduler at this address, if there is one."""
    if address is None:
        yield
        return
    if not is_partitioned(source):
        raise ValueError("`scheduler` shares out the files of a folder or a glob, not one file.")
    require_dask("`scheduler`")
    from distributed import Client

    with Client(address, timeout=_CONNECT_SECONDS) as client:
        if not client.nthreads():
            notice(f"The scheduler at {address} has no workers yet. Waiting for one.")
        yield


def require_dask(purpose: str) -> None:
    if not (find_spec("dask") and find_spec("distributed")):
        raise ImportError(f'{purpose} needs Dask: pip install "fastlogreg[dask]"')


def _executor() -> tuple[Executor, int]:
    """The current Dask client's workers, or else local threads; and how many there are."""
    try:
        client = sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return ThreadPoolExecutor(joblib.cpu_count()), joblib.cpu_count()
    return client.get_executor(pure=False), max(1, sum(client.nthreads().values()))


def each_file(
    job: Callable[..., Any],
    files: Sequence[tuple[Any, ...]],
    title: str,
    progress: Progress,
    quiet: bool = False,
) -> Iterator[Any]:
    """Yield job(path, ...) for each (path, ...) in order, running a few files ahead."""
    executor, n_workers = _executor()
    said: dict[str, list[str]] = {}
    running: deque[Future[Any]] = deque()
    with executor:
        for at, (path, *_) in enumerate(progress(files, title)):
            for arguments in files[at + len(running) : at + 2 * n_workers]:
                running.append(executor.submit(on_file, job, *arguments))
            result, notices = running.popleft().result()
            for text in () if quiet else notices:
                said.setdefault(text, []).append(os.path.basename(path))
            yield result
    for text, names in list(said.items())[:_MOST_NOTICES]:
        notice(text if len(names) == len(files) else f"In {listing(names, 3)}: {text}")
    if len(said) > _MOST_NOTICES:
        notice(f"Not shown: {counted(len(said) - _MOST_NOTICES, 'more notice')} on single files.")


def _predict(model: Model, reading: Reading, keep: Sequence[str], path: str) -> pd.DataFrame:
    return pd.concat(model.predict_batches(read_file(path, reading), reading, keep))


def predict_files(
    model: Model,
    source: Any,
    reading: Reading | None = None,
    keep: Sequence[str] = (),
    progress: Progress = silently,
) -> Iterator[pd.DataFrame]:
    """The lines of `Model.predict_batches`, a file at a time."""
    serial = replace(model, estimator=for_workers(model.estimator))
    job = partial(_predict, serial, reading or Reading(), keep)
    return each_file(job, [(path,) for path in find_files(source)], "Predicting", progress)
