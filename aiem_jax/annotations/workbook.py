"""Excel workbooks. Each sheet becomes the text of a CSV file, and is then read as one.

A workbook must have exactly one visible sheet of events. Excel stores a typed `1:30` or `25:30` as
hours and minutes. Both are read as the minutes and seconds that were typed.
"""

import csv
import datetime
import io
import re
import warnings
import zipfile
from typing import Any

from aiem_jax.annotations.tables import MOST_BYTES, read_bytes
from aiem_jax.errors import AiemError
from aiem_jax.platform.files import PathLike

SUFFIXES = (".xlsx", ".xlsm")


def read_sheets(path: PathLike) -> dict[str, str]:
    """The visible sheets, by title."""
    import openpyxl  # slow to import

    content = io.BytesIO(read_bytes(path))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MOST_BYTES:
            raise AiemError(f"{path} unpacks to more than the limit of {MOST_BYTES >> 20} MB")
        with warnings.catch_warnings(action="ignore"):  # about styles and other unread parts
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _as_csv(sheet, path) for sheet in visible}
    except AiemError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl raise many kinds
        raise AiemError(f"{path} is damaged, or is not an Excel workbook ({error})") from None


def _as_csv(sheet: Any, path: PathLike) -> str:
    sheet.reset_dimensions()  # some programs state them wrongly
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    for row in sheet.iter_rows():
        cells = [_shown(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        writer.writerow(cells)
        if text.tell() > MOST_BYTES:
            raise AiemError(f"{path} holds more text than the limit of {MOST_BYTES >> 20} MB")
    return text.getvalue()


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.datetime) and value.year <= 1904:  # from 24:00, as a first day
        from openpyxl.utils.datetime import to_excel

        value = datetime.timedelta(days=to_excel(value, cell.parent.parent.epoch))
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        # Excel stores a typed 1:30 as an hour and a half, and still shows it as it was typed.
        as_typed = not seconds and "s" not in cell.number_format.lower()
        return clock if as_typed else f"{clock}:{seconds:06.3f}"
    if isinstance(value, float):  # a fourth decimal keeps 1.234 from being read as 1234
        return re.sub(r"(\.\d{3})$", r"\g<1>0", f"{value:.15g}")
    return "" if value is None else str(value)
