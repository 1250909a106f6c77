"""Text files and CSV tables, as people and spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from etils import epath

from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform.files import PathLike

MOST_BYTES = 1 << 30
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50

Columns = Mapping[str, Sequence[str]]  # a column's name -> other headings for it, best first


class NoHeaderError(AiemError):
    """No line names the required columns, so the file may be something other than a table."""


@dataclass(frozen=True)
class Row:
    line: int  # where it starts in the file, from 1
    cells: Mapping[str, str]  # by column name, stripped; "" in an absent optional column

    def __getitem__(self, column: str) -> str:
        return self.cells[column]


def read_text(path: PathLike, most_bytes: int = MOST_BYTES) -> str:
    """A UTF-8 file's text, without its byte order mark."""
    file = epath.Path(path)
    if not file.exists() or file.is_dir():
        raise AiemError(f"{path} is {'a folder, not a file' if file.exists() else 'missing'}")
    if file.stat().length > most_bytes:
        raise AiemError(f"{path} is larger than the limit of {most_bytes >> 20:,} MB")
    try:
        return file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AiemError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None


def read_table(path: PathLike, required: Columns, optional: Columns | None = None) -> list[Row]:
    """The rows under the first line that names every required column.

    Headings match in any order, whatever their case, spaces and punctuation. Title rows, empty
    rows, repeats of the header and other columns are left out.
    """
    return parse_table(read_text(path), str(path), required, optional)


def parse_table(
    text: str,
    name: str,
    required: Columns,
    optional: Columns | None = None,
    is_data: Callable[[list[str]], bool] | None = None,
) -> list[Row]:
    """`read_table` for text. `name` stands for the file in messages.

    With `is_data`, a table may lack its header if `is_data` accepts its first row. It then holds
    just the required columns, in order.
    """
    columns = {**required, **(optional or {})}
    lines = io.StringIO(text, newline="")
    top = list(itertools.islice(lines, HEADER_WITHIN_LINES))
    skipped, separator, header = _find_header(top, name, required, is_data)
    places = _places(header, columns)
    for column, place in places.items():
        if [_plain(cell) for cell in header].count(_plain(header[place])) > 1:
            raise AiemError(f"{name}, line {skipped}: two columns could be the {column}")
    rows = []
    for line, cells in _records(itertools.chain(top[skipped:], lines), name, separator, skipped):
        if not any(cells) or cells == header:
            continue
        if any(cells[_width(header) :]):
            raise AiemError(
                f"{name}, line {line}: {_width(cells)} cells under {_width(header)} headings; "
                f"put text that holds {separator!r} in double quotes"
            )
        found = {column: cells[place] for column, place in places.items() if place < len(cells)}
        rows.append(Row(line, dict.fromkeys(columns, "") | found))
    return rows


def _find_header(
    top: list[str], name: str, required: Columns, is_data: Callable[[list[str]], bool] | None
) -> tuple[int, str, list[str]]:
    """The number of lines above the first row, the separator, and the headings."""
    candidates = [
        (number, separator, next(_records([line[:10_000]], name, separator, strict=False))[1])
        for number, line in enumerate(top, 1)
        if line.strip()
        for separator in SEPARATORS
    ]
    headers = [found for found in candidates if len(_places(found[2], required)) == len(required)]
    if headers:
        return headers[0]
    for number, separator, cells in candidates[: len(SEPARATORS)]:
        if is_data and _width(cells) == len(required) and is_data(cells):
            return number - 1, separator, list(required)
    number, _, cells = max(
        candidates, key=lambda found: len(_places(found[2], required)), default=(0, "", [])
    )
    if present := _places(cells, required):
        absent = " or ".join(repr(column) for column in required if column not in present)
        headings = some_of((repr(cell[:40]) for cell in cells), 8)
        raise NoHeaderError(f"{name}, line {number}: no {absent} column among {headings}")
    raise NoHeaderError(f"{name} has no header row that names {', '.join(required)}")


def _records(
    lines: Iterator[str] | list[str],
    name: str,
    separator: str,
    skipped: int = 0,
    strict: bool = True,
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise AiemError(f"{name}, line {line}: check the double quotes ({error})") from None


def _places(header: list[str], columns: Columns) -> dict[str, int]:
    headings = [_plain(cell) for cell in header]
    places = {}
    for column, synonyms in columns.items():
        if found := [word for word in map(_plain, (column, *synonyms)) if word in headings]:
            places[column] = headings.index(found[0])
    return places


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def _width(cells: list[str]) -> int:
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)
