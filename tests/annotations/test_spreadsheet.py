import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.annotations import records
from aiem_jax.annotations.clock import parse_seconds
from aiem_jax.annotations.columns import parse_columns
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.spreadsheet import open_table, read_spreadsheet
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

HEADER = "video,start,end,sentence\n"


def parse_spreadsheet(text, name, **chosen):
    context = Context(name, "own", chosen=chosen)
    (videos,) = read_spreadsheet(open_table(text, context), context).sets
    return {id: (video.duration, list(video.events)) for id, video in videos.items()}


@pytest.mark.parametrize(
    "text",
    [
        HEADER + 'a.1,1.5,1075.25,"cut, then stir"',
        'a.1,1.5,1075.25,"cut, then stir"',
        "Caption;End (s);Start Time;File\r\ncut, then stir;1.075,25;1,500;.\\a.1.MP4\r\n;;;",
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
        ('a,0,1,"open\na,1,2,next\na,2,3,5 inches"', "line 2: check the double quotes"),
        ("a,0,5,1,5,x", "6 cells under 4 headings"),
    ],
)
def test_doubtful_rows_are_refused(rows, message):
    with pytest.raises(AiemError, match=message):
        parse_spreadsheet(HEADER + rows, "t")


def test_ids_keep_folders_and_lose_extensions_unless_they_tell_videos_apart():
    names = ["train/1.mp4", "val\\1.mp4", "a.mp4", "a.MP4", "a", "b.mp4", "b.mov"]
    videos = parse_spreadsheet(HEADER + "".join(f"{name},0,1,x\n" for name in names), "t")
    counts = {id: len(events) for id, (_, events) in videos.items()}
    assert counts == {"train/1": 1, "val/1": 1, "a": 3, "b.mp4": 1, "b.mov": 1}


@pytest.mark.parametrize(
    ("header", "row", "chosen"),
    [
        ("video,start_ms,End (ms),sentence", "a,1500,4000,{}", {}),
        ("video,start_frame,end_frame,sentence,fps", "a,45,120,{},30", {}),
        ("video,description,start,end,label", "a,My vlog,1.5,4,{}", {}),
        ("video,caption,start,end,label", "a,,1.5,4,{}", {}),
        ("video,start,start (s),end,sentence", "a,0:01,1.5,4,{}", {}),
        ("video id,file,start,end,sentence,label", "a,a.mp4,1.5,4,{0},not {0}", {}),
        ("film,t0_ms,t1,what,sentence", "a,1500,4,{0},not {0}",
         {"video": "Film", "start": "t0_ms", "end": "t1", "sentence": "what"}),
        ("video,start,end,sentence", "a,1.5,4,{}", {"sentence": "another file's heading"}),
        ("video, start, end, sentence, notes", "a, 1.5, 4, {}, fine", {}),
        ("video,start,end,sentence,notes", 'a,1.5,4,"{}", fine', {}),
    ],
)  # fmt: skip
def test_the_right_column_is_read_in_its_unit(header, row, chosen):
    text = "\n".join([header, row.format("cut"), row.format("stir")])
    events = [Event(1.5, 4, "cut"), Event(1.5, 4, "stir")]
    assert parse_spreadsheet(text, "t", **chosen) == {"a": (None, events)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,start,end,caption,label\na,0,1,w,x\na,1,2,y,z", "could be 'caption' or 'label'"),
        ("id,name,start,end,sentence\n1,a,0,1,x", "video could be 'id' or 'name'"),
        ("video,start,start time,end,sentence\na,30,1,2,x", "'start' or 'start time'"),
        ("video,start_frame,end_frame,sentence\na,30,60,x", "in frames; add an 'fps' column"),
        ("video,start_ms,end_ms,sentence\na,1.000,4.500,x", "write the start 1.000 with no point"),
        ("film,start,end,sentence\na,0,1,x", "no 'video' column among 'film'"),
        ("video,start,end,sentence,notes\na,0,1,cut, then stir", "line 2: 'cut' runs on"),
        ("video,start,end,sentence,notes\na,0,1,x,\na,1,2,cut,stir,", "line 3: 'cut' runs on"),
        ("video,start,end,sentence,notes\na,0,1,x\na,4,5,31,stir", "line 3: '31' stands where"),
        ('sentence,video,start,end\n"cut,a,0,1\n5 inches",a,1,2', "line 2: check the double"),
    ],
)
def test_doubtful_columns_are_refused(text, message):
    with pytest.raises(AiemError, match=message):
        parse_spreadsheet(text, "t")


def test_the_value_of_columns():
    assert parse_columns("start=From, Sentence=a, b") == {"start": "From", "sentence": "a, b"}
    for text in "begin=A", "start", "start=A,start=B":
        with pytest.raises(ValueError, match=r"NAME=HEADING|twice"):
            parse_columns(text)


def test_a_row_costs_little_more_memory_than_its_event_and_rows_are_limited(monkeypatch):
    monkeypatch.setattr("aiem_jax.annotations.tables.SAMPLE_ROWS", 10)
    text = HEADER + "".join(f"v{n // 10},{n},{n}.5,a person does {n}\n" for n in range(5000))
    tracemalloc.start()
    parse_spreadsheet(text, "t")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 400
    monkeypatch.setattr(records, "MOST_EVENTS", 100)
    with pytest.raises(AiemError, match="over the limit of 100 events"):
        parse_spreadsheet(text, "t")
