"""Text files and CSV tables, as people and spreadsheets save them.

Text must be UTF-8 or UTF-16. Commas, semicolons, tabs or vertical bars separate the cells. A
sentence that contains the separator needs quotes around it. Other columns and empty rows are
ignored.
"""

import csv
import itertools
import json
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform.files import PathLike, as_path

MOST_BYTES = 200 << 20  # bytes in an annotation file
MOST_CELL_CHARACTERS = 1 << 24  # Vid2Seq's tables hold a video's features in one cell
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50  # lines in which a table's header must come
SAMPLE_ROWS = 10_000  # they settle what the header leaves open

Columns = Mapping[str, Sequence[str]]  # a column's name -> other headings for it, best first
IsData = Callable[[list[str]], bool]  # whether cells, in the order of the columns, make a row

_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_FORMULA = re.compile(r"'*\s*[=+\-@]")

csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARACTERS))


class UnknownLayoutError(AiemError):
    """The file is in none of the layouts that the reader knows."""


class NoHeaderError(UnknownLayoutError):
    """No line names the required columns, so the file may be something other than a table."""


@dataclass(frozen=True, slots=True)
class Row:
    line: int  # where it starts in the file, from 1
    cells: Sequence[str]  # stripped
    places: Mapping[str, int]

    def __getitem__(self, column: str) -> str:
        return self.cells[self.places[column]]


def read_text(path: PathLike, most_bytes: int = MOST_BYTES) -> str:
    """A file's text, without its byte order mark. It is UTF-8, or UTF-16 as Windows saves it."""
    content = read_bytes(path, most_bytes)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AiemError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
    return text if "\n" in text else text.replace("\r", "\n")  # as Excel for Mac ends lines


def read_bytes(path: PathLike, most_bytes: int = MOST_BYTES) -> bytes:
    file = as_path(path)
    if not file.exists() or file.is_dir():
        raise AiemError(f"{path} is {'a folder, not a file' if file.exists() else 'missing'}")
    if file.stat().length > most_bytes:
        raise AiemError(f"{path} is larger than the limit of {most_bytes >> 20:,} MB")
    return file.read_bytes()


def lines_of(text: str) -> Iterator[str]:
    """Each with its ending, and without a copy of the whole text."""
    return map(operator.itemgetter(0), _LINE.finditer(text))


def as_text_cell(text: str) -> str:
    """With a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_text_cell(cell: str) -> str:
    """Undoes `as_text_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


class Table:
    """A header, and rows that are read once, as they are needed.

    The header is the first line that names every `required` column, whatever their order, case,
    spaces and punctuation. It may be absent if `is_data` accepts the first row, which then holds
    just those columns, in order. `name` stands for the file in messages.
    """

    def __init__(
        self, text: str, name: str, required: Columns, is_data: IsData | None = None
    ) -> None:
        self.name, lines = name, lines_of(text)
        top = list(itertools.islice(lines, HEADER_WITHIN_LINES))
        self.line, self._separator, self.header = _find_header(top, name, required, is_data)
        self.titles = top[: max(0, self.line - 1)]  # the lines above the header
        self._records = self._read(itertools.chain(top[self.line :], lines))
        self._first = list(itertools.islice(self._records, SAMPLE_ROWS))

    def places(self, headings: Iterable[str]) -> list[int]:
        """Of every column with one of these headings, in their order."""
        own = [plain(cell) for cell in self.header]
        wanted = dict.fromkeys(map(plain, headings))
        return [place for word in wanted for place, found in enumerate(own) if found == word]

    def place(self, *headings: str) -> int | None:
        """Of the first column with one of these headings."""
        return next(iter(self.places(headings)), None)

    def sample(self, place: int) -> list[str]:
        """The first cells of a column."""
        return [cells[place].strip() if place < len(cells) else "" for _, cells, _ in self._first]

    def rows(
        self, places: Sequence[int | None], text: int, is_data: IsData | None = None
    ) -> Iterator[tuple[int, list[str]]]:
        """Each row's line, and its cells at two or more `places`. None stands for an empty cell.

        `text` is the place of a column of prose, where a separator may have gone unquoted.
        """
        width = _width(self.header)
        lengths = Counter(len(cells) for _, cells, _ in self._first).most_common(1)
        longest = max([len(self.header), *(length for length, _ in lengths)])
        words_only = self._separator == "," and not all(map(str.isdigit, self.sample(text)))
        pick = operator.itemgetter(*(-1 if place is None else place for place in places))
        padding = [""] * (width + 1)  # for short rows, and for the places that are None
        for line, cells, raw in itertools.chain(self._first, self._records):
            if len(cells) > width and any(map(str.strip, cells[width:])):
                raise self._unquoted(line, f"{_width(cells)} cells under {width} headings")
            is_followed = text + 1 < min(width, len(cells)) and cells[text + 1]
            if is_followed and (len(cells) > longest or self._runs_on(cells[text], raw)):
                raise self._unquoted(line, f"{cells[text][-40:]!r} runs on into the next cell")
            if (
                is_followed
                and words_only
                and cells[text].isdigit()
                and f'"{cells[text]}"' not in (raw or "")
            ):  # as after a decimal comma
                raise self._unquoted(line, f"{cells[text][:40]!r} stands where words should")
            if raw is None and is_data:
                self._require_one_row(line, cells, pick, is_data)
            yield line, [*map(str.strip, pick(cells + padding))]

    def _read(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str], str | None]]:
        """Each row's line, its cells, and its text unless it takes several lines."""
        raw = ""

        def watched() -> Iterator[str]:
            nonlocal raw
            for raw in lines:  # noqa: UP028 (the loop sets `raw`)
                yield raw

        reader = csv.reader(
            watched(), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        line, heading = self.line + 1, self.header[0]
        try:
            for cells in reader:
                last = self.line + reader.line_num
                first = cells[0].strip() if cells else ""
                if (first and first != heading) or self._holds_data(cells):
                    yield line, cells, raw if last == line else None
                line = last + 1
        except csv.Error as error:
            raise AiemError(
                f"{self.name}, line {line}: check the double quotes ({error})"
            ) from None

    def _holds_data(self, cells: list[str]) -> bool:
        stripped = [cell.strip() for cell in cells]
        return any(stripped) and stripped != self.header

    def _runs_on(self, text: str, raw: str | None) -> bool:
        """Whether a space follows the separator after the text, as in prose, and not every one."""
        spaced = f"{self._separator} "
        if raw is None or not text or text + spaced not in raw or f'"{text}' in raw:
            return False
        return raw.count(spaced) < raw.rstrip(f"{spaced}\r\n").count(self._separator)

    def _require_one_row(
        self,
        line: int,
        cells: list[str],
        pick: Callable[[list[str]], Sequence[str]],
        is_data: IsData,
    ) -> None:
        """A quote that is left open swallows rows, up to the next quote."""
        padding = [""] * (len(self.header) + 1)
        parts = self._separator.join(cells).splitlines()
        found = (pick(part.split(self._separator) + padding) for part in parts)
        if sum(is_data([cell.strip() for cell in row]) for row in found) > 1:
            raise AiemError(
                f"{self.name}, line {line}: check the double quotes (one is not closed, so a cell "
                "holds the rows below it)"
            )

    def _unquoted(self, line: int, cause: str) -> AiemError:
        return AiemError(
            f"{self.name}, line {line}: {cause}; put text that holds {self._separator!r} in "
            "double quotes"
        )


def parse_table(
    text: str, name: str, required: Columns, is_data: IsData | None = None
) -> list[Row]:
    """The rows of a `Table` whose last required column is prose.

    Title rows, empty rows, repeats of the header and other columns are left out.
    """
    table = Table(text, name, required, is_data)
    places = []
    for column, synonyms in required.items():
        places.append(table.places([column, *synonyms])[0])
        if len(table.places([table.header[places[-1]]])) > 1:
            raise AiemError(f"{name}, line {table.line}: two columns could be the {column}")
    order = {column: place for place, column in enumerate(required)}
    return [Row(line, cells, order) for line, cells in table.rows(places, places[-1], is_data)]


def _find_header(
    top: list[str], name: str, required: Columns, is_data: IsData | None
) -> tuple[int, str, list[str]]:
    """The number of lines above the first row, the separator, and the headings."""
    words = {column: set(map(plain, (column, *others))) for column, others in required.items()}

    def absent(cells: list[str]) -> list[str]:
        headings = set(map(plain, cells))
        return [column for column in required if not words[column] & headings]

    candidates = [
        (number, separator, _cells(line[:10_000], separator))
        for number, line in enumerate(top, 1)
        if line.strip()
        for separator in SEPARATORS
    ]
    best = min(candidates, key=lambda found: len(absent(found[2])), default=(0, "", []))
    if not absent(best[2]):
        return best
    for number, separator, cells in candidates[: len(SEPARATORS)]:
        if is_data and _width(cells) == len(required) and is_data(cells):
            return number - 1, separator, list(required)
    number, _, cells = best
    if len(absent(cells)) < len(required):
        lacking = " or ".join(map(repr, absent(cells)))
        headings = some_of((repr(cell[:40]) for cell in cells), 8)
        raise NoHeaderError(f"{name}, line {number}: no {lacking} column among {headings}")
    raise NoHeaderError(f"{name} has no header row that names {', '.join(required)}")


def _cells(line: str, separator: str) -> list[str]:
    return [c.strip() for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _width(cells: list[str]) -> int:
    return max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)
