import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.annotations.spreadsheet import parse_seconds, parse_spreadsheet
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

HEADER = "video,start,end,sentence\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + 'a.1,1.5,1075.25,"cut, then stir"',
        'a.1,1.5,1075.25,"cut, then stir"',
        "Caption;End (s);Start Time;File\r\ncut, then stir;1.075,25;1,500;clips\\a.1.MP4\r\n;;;",
        "Kitchen\n\nvideo_id\tfrom\tto\ttext\na.1\t0:01.5\t00:17:55,250\tcut, then stir",
        'id, video, start, end, sentence\n7, a.1.mov, 1.5 s, "1,075.25", "cut, then stir"',
    ],
)
def test_spreadsheets_as_people_save_them(text):
    assert parse_spreadsheet(text, "t") == {"a.1": (None, [Event(1.5, 1075.25, "cut, then stir")])}


def test_only_a_column_that_says_so_is_the_videos_duration():
    assert parse_spreadsheet(f"duration,{HEADER}1,a,0,1,x", "t")["a"][0] is None
    assert parse_spreadsheet(f"Video duration,{HEADER}1:00,a,0,1,x", "t")["a"][0] == 60


@given(st.integers(0, 10**8))
def test_a_clock_time_equals_its_seconds(milliseconds):
    seconds, rest = divmod(milliseconds, 1000)
    clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02},{rest:03}"
    assert parse_seconds(clock) == parse_seconds(f"{seconds}.{rest:03}") == milliseconds / 1000


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('a,0,"1,234",x', "line 2: the end '1,234' may mean 1.234 or 1234"),
        ("a,nan,1,x", "line 2: the start 'nan' is not a time"),
        ("a,0,1:75,x", "is not a time"),
        ("a,0,00:00:01:12,x", "is not a time"),
        ("a,0,1,x\n,1,2,y", "line 3: the video is empty"),
        ("x/a.mp4,0,1,x\ny/a.mp4,0,1,x", "would share the id a"),
        ("a,0,5,1,5,x", "6 cells under 4 headings"),
    ],
)
def test_doubtful_rows_are_refused(rows, message):
    with pytest.raises(AiemError, match=message):
        parse_spreadsheet(HEADER + rows, "t")


def test_names_that_differ_only_in_case_are_reported(caplog):
    assert list(parse_spreadsheet(HEADER + "intro,0,1,x\nIntro,1,2,y", "t")) == ["intro", "Intro"]
    assert "'intro' and 'Intro' are read as two different videos" in caplog.text


def test_milliseconds_are_not_taken_for_seconds():
    with pytest.raises(AiemError, match="no 'start' or 'end' column"):
        parse_spreadsheet("video,start_ms,end_ms,sentence\na,0,1000,x", "t")
