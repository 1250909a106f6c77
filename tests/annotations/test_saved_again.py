"""Files as people, macOS and spreadsheets save them again."""

import unicodedata

import pytest

from aiem_jax.errors import AiemError
from tests.annotations.rice import RICE, read, rows, saved

SENTENCE = "Saut\xe9 the onions"
ONE_EVENT = {
    "a.csv": f"start,end,sentence\n1,2,{SENTENCE}",
    "a.json": f'{{"a": {{"timestamps": [[1, 2]], "sentences": ["{SENTENCE}"]}}}}',
    "a.srt": f"1\n00:00:01,000 --> 00:00:02,000\n{SENTENCE}",
    "a.tsv": f"start\tend\ttext\n1000\t2000\t{SENTENCE}",
}
PRINTED = rows("[{clock[0]} --> {clock[1]}]  {2}")


@pytest.mark.parametrize("name", ONE_EVENT)
def test_parted_accents_and_no_break_spaces_give_the_same_sentence(tmp_path, name):
    pasted = unicodedata.normalize("NFD", SENTENCE).replace(" ", "\xa0")
    text = ONE_EVENT[name].replace(SENTENCE, pasted)
    assert read(saved(tmp_path / name, text)) == {"a": [(1, 2, SENTENCE)]}


@pytest.mark.parametrize("text", [PRINTED, rows("0:{0:04.1f} \u2013 0:{1:04.1f}  {2}")])
def test_lines_that_were_pasted_from_a_page(tmp_path, text):
    assert read(saved(tmp_path / "a.txt", text.replace(" ", "\xa0"))) == {"a": RICE}


def test_a_damaged_line_of_whispers_is_not_passed_over(tmp_path):
    with pytest.raises(AiemError, match="line 3"):
        read(saved(tmp_path / "a.txt", PRINTED.replace("18.200]", "18.200")))


def test_the_offset_of_boris_counts_with_a_macs_line_ends(tmp_path):
    text = "Observation id,pen\rTime offset (s),60\rTime,Media file path,Subject,Behavior,Status\r"
    text += "61,a.mp4,,digs,START\r62,a.mp4,,digs,STOP\r"
    assert read(saved(tmp_path / "export.csv", text)) == {"a": [(1, 2, "digs")]}


def test_whispers_table_with_a_column_of_notes_is_still_in_milliseconds(tmp_path):
    text = "start,end,text,notes\n" + rows("{ms[0]},{ms[1]},{2},fine")
    assert read(saved(tmp_path / "a.csv", text)) == {"a": RICE}


@pytest.mark.parametrize("mark", ",.\xa0")
def test_milliseconds_in_groups_of_three_digits(tmp_path, mark):
    text = "start_ms;end_ms;text\n1_200_000;1_234_500;x".replace("_", mark).replace(
        f"{mark}m", "_m"
    )
    assert read(saved(tmp_path / "a.csv", text)) == {"a": [(1200, 1234.5, "x")]}


def test_elans_seconds_without_their_zeros(tmp_path):
    for name, form in ("a.txt", "default|{0:g}|{1:g}|{2}"), ("a.tsv", "step||{0:g}|{1:g}|{2}"):
        assert read(saved(tmp_path / name, rows(form))) == {"a": RICE}


def test_a_row_that_was_added_to_boris_has_its_observations_offset(tmp_path):
    text = "Observation id,Time offset (s),Behavior,Start (s),Stop (s),Media file name\n"
    text += "pen,,digs,61,62,a.mp4\npen,60,rests,63,64,a.mp4\n"
    assert read(saved(tmp_path / "export.csv", text)) == {"a": [(1, 2, "digs"), (3, 4, "rests")]}


def test_a_column_of_remarks_is_neither_the_video_nor_the_sentence(tmp_path):
    text = "Start,End,Name,Remarks\n" + rows("{0},{1},{2},check {n}")
    assert read(saved(tmp_path / "a.csv", text)) == {"a": RICE}
