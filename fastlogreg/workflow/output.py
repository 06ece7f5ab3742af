"""Write files safely: all or nothing, never over an input, and with no formulas in CSV."""

import csv
import os
import secrets
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

PathLike = str | os.PathLike[str]

_FORMULA = r"^(\s*[-+=@].|[\t\r])"
_PLAIN_NUMBER = r"^\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?%?\s*$"


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse, before any work is done, an output that cannot be written or is another file too."""
    taken = ["/dev/stdin" if path == "-" else path for path in inputs if path]
    for path in filter(None, outputs):
        if path == "-":
            raise ValueError("A model or a report needs a file name, not -.")
        if any(same_file(path, other) for other in taken):
            raise ValueError(f"{path} is already an input or an output here. Choose another name.")
        folder = Path(path).resolve().parent
        if os.path.isdir(path) or not folder.is_dir():
            raise ValueError(f"Cannot write {path}: it must be a file in a folder that exists.")
        taken.append(path)


def same_file(one: PathLike, other: PathLike) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[TextIO]:
    """A text file that takes the place of `path` only once it is complete."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
        with open(path, "w", encoding="utf-8", newline="") as file:
            yield file
        return
    final = Path(path).resolve()
    draft = final.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with _removing_on_signal(draft), draft.open("x", encoding="utf-8", newline="") as file:
            if final.exists():
                draft.chmod(final.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()  # Windows moves no open file
            draft.replace(final)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _removing_on_signal(draft: Path) -> Iterator[None]:
    """SIGTERM and SIGHUP end Python without running any `finally`, which would leave the draft.

    A program that has its own handler keeps it. Only the main thread can set one.
    """

    def remove_and_end(number: int, frame: object) -> None:
        with suppress(OSError):
            draft.unlink()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [
        number
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP")
        and on_main_thread
        and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, remove_and_end)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def write_csv(tables: Iterable[pd.DataFrame], file: TextIO) -> None:
    """Write tables of the same columns one below another, under one header."""
    writer = csv.writer(file, lineterminator="\n")
    for count, table in enumerate(tables):
        if not count:
            writer.writerow(_cells(pd.Series(table.columns)))
        writer.writerows(zip(*(_cells(column) for _, column in table.items()), strict=True))


def _cells(column: pd.Series) -> list[str | None]:
    """The cells as text. An apostrophe keeps a spreadsheet from running one as a formula."""
    texts = pa.array(column, from_pandas=True).cast(pa.string())
    if not pd.api.types.is_numeric_dtype(column):
        texts = pc.replace_substring_regex(texts, "\r\n?", "\n")  # csv would leave \r unquoted
        formula = pc.match_substring_regex(texts, f"(?s){_FORMULA}")
        formula = pc.and_not(formula, pc.match_substring_regex(texts, _PLAIN_NUMBER))
        texts = pc.if_else(formula, pc.binary_join_element_wise("'", texts, ""), texts)
    return texts.to_pylist()
