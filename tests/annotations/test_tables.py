import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.annotations.tables import as_text_cell, from_text_cell, parse_table, read_text
from aiem_jax.errors import AiemError

COLUMNS = {"image": ("file name",), "caption": ("text",)}


def rows(text):
    return [(row.line, row["image"], row["caption"]) for row in parse_table(text, "t.csv", COLUMNS)]


def test_rows_keep_their_line_numbers_past_titles_gaps_and_line_breaks():
    text = 'Photos\n\nNo; TEXT ;File_Name\nx;"two\nlines";a\n;;\nNo;TEXT;File_Name\n;one, 1;b'
    assert rows(text) == [(4, "a", "two\nlines"), (8, "b", "one, 1")]


def test_short_rows_are_empty():
    assert rows("image,caption\na\n") == [(2, "a", "")]


@given(
    st.lists(st.text('ab,;\t|"\n', min_size=1).map(lambda text: f"x{text}x"), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_writes_comes_back(captions, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([COLUMNS, *(("a", c) for c in captions)])
    assert [row[2] for row in rows(file.getvalue())] == captions


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,words\na,b", "line 1: no 'caption' column among 'image', 'words'"),
        ("", "has no header row that names image, caption"),
        ("image,caption,Caption\na,b,c", "two columns could be the caption"),
        ("image,caption\na,red, round", "line 2: 3 cells under 2 headings"),
        ('image,caption\na,"open\nb,next', "line 2: check the double quotes"),
    ],
)
def test_doubtful_tables_are_refused(text, message):
    with pytest.raises(AiemError, match=message):
        rows(text)


def test_files_are_utf8_and_bounded(tmp_path):
    file = tmp_path / "t.csv"
    with pytest.raises(AiemError, match="is missing"):
        read_text(file)
    file.write_text("image,caption\na,café", encoding="utf-8-sig")
    assert rows(read_text(file))[0][2] == "café"
    with pytest.raises(AiemError, match="larger than the limit"):
        read_text(file, most_bytes=5)
    file.write_text("image,caption\na,café", encoding="cp1252")
    with pytest.raises(AiemError, match="line 2: not UTF-8"):
        read_text(file)


@given(st.text("'=+-@ a"))
def test_text_is_never_a_formula_and_comes_back(text):
    assert not as_text_cell(text).lstrip().startswith(tuple("=+-@"))
    assert from_text_cell(as_text_cell(text)) == text
