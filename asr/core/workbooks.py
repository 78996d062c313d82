"""An Excel workbook's cells as text."""

import datetime
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from asr.core.errors import InputError

MAX_UNPACKED_BYTES = 1_000_000_000  # a full sheet of a million rows has about half of this


class Row(NamedTuple):
    number: int  # from 1, as an editor shows it
    cells: list[str]


def is_workbook(path: Path) -> bool:
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"cannot read {path}; save it as .xlsx or .csv")
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_workbook(path: Path) -> dict[str, list[Row]]:
    """The rows that are not empty, for each visible worksheet. A formula gives its stored result."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise InputError(f"{path} passes the limit of {MAX_UNPACKED_BYTES // 10**9} GB unpacked; use CSV")
            with (
                closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as results,
                closing(openpyxl.load_workbook(file, read_only=True)) as formulas,
            ):
                visible = [sheet for sheet in results.worksheets if sheet.sheet_state == "visible"]
                return {sheet.title: _rows(path, sheet, formulas[sheet.title]) for sheet in visible}
        except InputError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
            raise InputError(f"{path} is damaged, locked by a password or no Excel workbook ({error})") from None


def _rows(path: Path, results: Any, formulas: Any) -> list[Row]:
    for sheet in (results, formulas):
        sheet.reset_dimensions()  # some programs state too few rows
    rows = []
    for number, (cells, sources) in enumerate(zip(results.iter_rows(), formulas.iter_rows(), strict=True), 1):
        for cell, source in zip(cells, sources, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{path}, sheet '{results.title}': the formula in {source.coordinate} has no stored result; "
                    "open the workbook in a spreadsheet program and save it"
                )
        texts = [_text(cell) for cell in cells]
        if any(texts):
            rows.append(Row(number, texts))
    return rows


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:09.6f}"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()
