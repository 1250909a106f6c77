"""Clocks that do not start with the video, or that count in another way."""

import datetime
from fractions import Fraction

import openpyxl
import pytest

from aiem_jax.annotations.timecodes import timecode_seconds
from aiem_jax.errors import AiemError
from tests.annotations.rice import BOIL, COVER, RICE, RINSE, film, read, saved

MARKERS = (
    "Marker Name\tDescription\tIn\tOut\tDuration\tMarker Type\t\n"
    f"1\t{RINSE}\tHH:00:00:00\tHH:00:04:15\t00:00:04:15\tComment\t\n"
    f"{COVER}\t\tHH:00:04:15\tHH:00:11:00\t00:00:06:15\tComment\t\n"
    f"3\t{BOIL}\tHH:00:11:00\tHH:00:18:06\t00:00:07:06\tComment\t\n"
)


@pytest.mark.parametrize("hour", ["00", "01", "10"])
def test_premieres_markers_show_their_rate_in_their_durations(tmp_path, hour):
    (file := tmp_path / "pot.csv").write_text(MARKERS.replace("HH", hour), "utf-16")
    assert read(file) == {"pot": RICE}


@pytest.mark.parametrize(
    ("timecode", "rate", "frames"),
    [("00:01:00;02", 30, 1800), ("00;10;00;00", 29.97, 17982), ("01:00:00;00", 59.94, 215784),
     ("01:00:00:00", 29.97, 108000), ("00:00:10:12", 23.976, 252)],
)  # fmt: skip
def test_timecodes_count_frames(timecode, rate, frames):
    assert timecode_seconds(timecode, rate) == pytest.approx(frames * 1.001 / round(rate))


def test_a_timecodes_rate_and_origin_come_from_the_user_or_the_video(tmp_path):
    file = saved(tmp_path / "a.csv", "in,out,text\n14:20:01:00,14:20:02:05,x")
    with pytest.raises(AiemError, match=r"has timecodes.*--columns fps=N, or --videos"):
        read(file)
    with pytest.raises(AiemError, match="begin in hour 14"):
        read(file, fps="10")
    with pytest.raises(AiemError, match=r"line 2: the end .* at 5 frames a second"):
        read(file, fps="5")
    assert read(file, fps="10", origin="14:20:00:00") == {"a": [(1, 2.5, "x")]}
    assert read(file, film(tmp_path / "v/a.mov", 3, 10, "14:20:00:00")) == {"a": [(1, 2.5, "x")]}


@pytest.mark.parametrize("mark", ":;")
def test_a_sequence_at_29_97_starts_at_its_own_first_hour(tmp_path, mark):
    text = "in,out,text\n01:00:00:00,01:00:01:00,x".replace(":", mark)
    videos = film(tmp_path / "v/a.mp4", 2, Fraction(30000, 1001))
    assert read(saved(tmp_path / "a.csv", text), videos) == {"a": [(0, 1.001, "x")]}


def test_minutes_that_a_spreadsheet_took_for_hours(tmp_path):
    book, expected = openpyxl.Workbook(), {"a": [(1390, 1530, "x")]}
    book.active.append(["start", "end", "sentence"])
    book.active.append([datetime.time(23, 10), datetime.timedelta(hours=25.5), "x"])
    book.active["A2"].number_format = "h:mm"
    for form in "[h]:mm:ss", "h:mm":
        book.active["B2"].number_format = form
        book.save(tmp_path / "a.xlsx")
        assert read(tmp_path / "a.xlsx") == expected
    assert read(saved(tmp_path / "a.csv", "23:10,25:30:00,x")) == expected
    assert read(saved(tmp_path / "a.csv", "23:59:10,25:30:00,x")) == {"a": [(86350, 91800, "x")]}


OLD_BORIS = "Observation id,Media file,Total length,Subject,Behavior,Start (s),Stop (s)\n"
OLD_BORIS += "pen,b.mp4,6.0,,digs,0.5,1\npen,b.mp4,6.0,,rolls,1.5,3\npen,a.mp4,6.0,,rests,4,5\n"
PLAYLIST = {"b": [(0.5, 1, "digs"), (1.5, 2, "rolls")], "a": [(0, 1, "rolls"), (2, 3, "rests")]}


def test_an_old_boris_playlist_needs_the_videos(tmp_path):
    file = saved(tmp_path / "export.csv", OLD_BORIS)
    with pytest.raises(AiemError, match=r"runs on through a playlist.*add --videos"):
        read(file)
    film(tmp_path / "v/b.mp4", 2)
    videos = film(tmp_path / "v/a.mp4", 4)
    assert read(file, videos) == PLAYLIST
    with pytest.raises(AiemError, match="has 10 s more of files without events"):
        read(saved(file, OLD_BORIS.replace("6.0", "16.0")), videos)


def test_a_new_boris_export_gives_its_playlist_and_offset(tmp_path):
    text = "Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,"
    text += "Behavior type,Time,Media file name\n"
    for behavior, *times in ("digs", 0.5, 1), ("rolls", 1.5, 3), ("rests", 4, 5):
        for status, time in zip(("START", "STOP"), times, strict=True):
            text += "pen,player #1:b.mp4;a.mp4|player #2:c.mp4,100.0,2.000;4.000|6.000,,"
            text += f"{behavior},{status},{time + 100},Not found\n"
    assert read(saved(tmp_path / "export.csv", text)) == PLAYLIST


@pytest.mark.parametrize(
    "text",
    [
        "Observation id,Time offset (s),Behavior,Start (s),Stop (s),Media file name\n"
        "pen,-0.5,digs,0.5,1.5,a.mp4",
        "Observation id,pen\n\nTime offset (s),60.0\n\nTime,Media file path,Subject,Behavior,Status"
        "\n61.000,a.mp4,,digs,START\n62.000,a.mp4,,digs,STOP",
    ],
)
def test_the_time_offset_of_boris_is_taken_off(tmp_path, text):
    assert read(saved(tmp_path / "export.csv", text)) == {"a": [(1, 2, "digs")]}
