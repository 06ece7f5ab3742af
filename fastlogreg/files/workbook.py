"""Read a sheet of an Excel or OpenDocument workbook. Its cells become text, as in a CSV file."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from fastlogreg.files.batches import Batch, column_names
from fastlogreg.files.header import find_layout
from fastlogreg.files.notices import listing, notice, quoted
from fastlogreg.files.options import Reading
from fastlogreg.files.sheets import HEAD_ROWS, sheet_decimal, sheet_rows
from fastlogreg.files.spellings import GAPS


def read_workbook(path: str, reading: Reading) -> Iterator[Batch]:
    values = _sheet(path, reading.sheet)
    top = [[_text(cell, ".") for cell in row] for row in values[:HEAD_ROWS]]
    layout = find_layout(top, reading.header_row)
    body = values[layout.start :]
    # Only text has a decimal mark. The numbers are then written with the same one.
    texts = [[cell for cell in row if isinstance(cell, str)] for row in body[:HEAD_ROWS]]
    decimal = reading.decimal or sheet_decimal(texts) or "."
    columns = [
        pa.array([_text(row[at], decimal) or None for row in body], pa.string())
        for at in range(len(layout.names))
    ]
    names = column_names(layout.names)
    batch = Batch(
        pa.table(columns, names=names),
        np.arange(layout.start, len(values)) + 1,
        decimal,
        origin="workbook",
        index=tuple(names[:1]) if layout.has_row_names else (),
    )
    return sheet_rows(lambda: [batch], layout)


def _text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return str(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, CellError):  # a gap, whatever its name, but not an empty cell
        return cell.value if cell.value.lower() in GAPS else "#N/A"
    return str(cell)


def _sheet(path: str, wanted: str | None) -> list[list[Any]]:
    """The cells of the wanted worksheet, or else of the first visible one."""
    try:
        with open(path, "rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        name = wanted or next(iter(visible), None)
        if name not in names:
            lack = f"no worksheet {quoted(wanted)}" if wanted else "no visible worksheet"
            choice = f"; with `Reading(sheet=...)`, choose from {listing(names)}" if names else ""
            raise ValueError(f"There is {lack}{choice}.")
        if len(names) > 1 and not wanted:
            notice(
                f"Read sheet {quoted(name)}; `Reading(sheet=...)` chooses among {listing(names)}."
            )
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        return sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise ValueError(f"Cannot read the file as a workbook: {error}") from error
