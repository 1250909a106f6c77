"""Subtitles, and all that Whisper writes."""

import json

import pysubs2
import pytest

from aiem_jax.annotations.ids import match_ids
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.render.formats import to_srt, to_vtt
from tests.annotations.rice import BOIL, COVER, RICE, RINSE, film, read, rows, saved

SEGMENTS = [{"id": 0, "start": a, "end": b, "text": f" {text}"} for a, b, text in RICE]
WHISPER = {
    "srt": rows("{n}\n{clock[0]} --> {clock[1]}\n{2}\n").replace(".", ","),
    "vtt": "WEBVTT\n\n" + rows("{clock[0]} --> {clock[1]}\n{2}\n"),
    "tsv": "start\tend\ttext\n" + rows("{ms[0]}|{ms[1]}|{2}"),
    "json": json.dumps({"text": "", "segments": SEGMENTS, "language": "en"}),
    "txt": rows("{2}"),
}
CPP = [{"offsets": {"from": a * 1000, "to": b * 1000}, "text": text} for a, b, text in RICE]
CHUNKS = [{"timestamp": [a, b], "text": text} for a, b, text in RICE]
OTHERS = {
    "csv": "start,end,text\n" + rows('{ms[0]},{ms[1]},"{2}"'),
    "log": "Detected language: English\n" + rows("[{clock[0]} --> {clock[1]}]  {2}"),
    "jax": rows("[{clock[0]} -> {clock[1]}] {2}"),
    "cpp": json.dumps({"transcription": CPP}),
    "chunks": json.dumps({"text": "", "chunks": CHUNKS}),
    "seconds": "start\tend\ttext\n" + rows("{0}|{1}|{2}"),
}


@pytest.mark.parametrize("ending", ["srt", "vtt", "tsv", "json", *OTHERS])
def test_each_timed_output_of_whisper(tmp_path, ending):
    assert read(saved(tmp_path / f"pot.{ending}", (WHISPER | OTHERS)[ending])) == {"pot": RICE}


def test_whispers_outputs_side_by_side(tmp_path):
    for video, endings in {"a": WHISPER, "b": ["json", "tsv", "txt"], "c": ["vtt", "txt"]}.items():
        for ending in endings:
            saved(tmp_path / f"{video}.{ending}", WHISPER[ending])
    saved(tmp_path / "labels.tsv", "video\tstart\tend\tsentence\nd\t0\t1\tx")
    assert read(tmp_path) == dict.fromkeys("abc", RICE)
    saved(tmp_path / "a.vtt", WHISPER["vtt"].replace("twice", "once"))
    with pytest.raises(AiemError, match="are both about a"):
        read(tmp_path)
    for name in "a.srt", "a.vtt", "c.vtt", "c.txt", "labels.tsv":
        (tmp_path / name).unlink()
    assert read(tmp_path) == dict.fromkeys("ab", RICE)


@pytest.mark.parametrize("said", ['"Rinse it," she says', '"Rinse it."', 'a 5" pot'])
def test_whisper_never_quotes_a_cell(tmp_path, said):
    file = saved(tmp_path / "a.tsv", WHISPER["tsv"].replace(RINSE, said))
    assert read(file)["a"][0] == (0, 4.5, said)


def test_whole_numbers_may_be_seconds(tmp_path):
    file = saved(tmp_path / "a.tsv", "start\tend\ttext\n0\t4\tx\n4\t90\ty")
    assert read(file) == {"a": [(0, 4, "x"), (4, 90, "y")]}
    with pytest.raises(AiemError, match="may be seconds or milliseconds"):
        read(saved(file, "start\tend\ttext\n0\t600\tx"))
    assert read(file, film(tmp_path / "v/a.mp4", 1)) == {"a": [(0, 0.6, "x")]}


@pytest.mark.parametrize(
    ("format", "ending"),
    [("ass", "ass"), ("ssa", "ssa"), ("ttml", "ttml"), ("ttml", "xml"), ("microdvd", "sub"),
     ("mpl2", "txt"), ("json", "json")],
)  # fmt: skip
def test_each_format_that_pysubs2_writes(tmp_path, format, ending):
    subtitles = pysubs2.SSAFile.from_string(WHISPER["srt"].replace("rice ", "<i>rice</i>\n"))
    subtitles.append(pysubs2.SSAEvent(0, 9, "a note", type="Comment"))
    file = saved(tmp_path / f"pot.{ending}", subtitles.to_string(format, fps=10))
    assert read(file) == {"pot": RICE}


def test_cues_without_ends_last_until_the_next(tmp_path):
    sami = "<sami><body>\n" + rows("<SYNC Start={ms[0]}><P Class=EN>{2}")
    sami += "<SYNC Start=18200><P Class=EN>&nbsp;</body></sami>"
    assert read(saved(tmp_path / "pot.smi", sami)) == {"pot": RICE}
    tmp = saved(tmp_path / "pot.txt", f"00:00:00:{RINSE}\n00:00:11:{BOIL}\n")
    assert read(tmp)["pot"][0] == (0, 11, RINSE)


def test_microdvd_needs_a_rate(tmp_path):
    file = saved(tmp_path / "a.sub", "{0}{50}x\n")
    with pytest.raises(AiemError, match="add --columns fps=N, or --videos"):
        read(file)
    assert read(file, fps="25") == {"a": [(0, 2, "x")]}
    assert read(file, film(tmp_path / "v/a.mp4", 1)) == {"a": [(0, 5, "x")]}


def vtt(*cues):
    return "WEBVTT\n\n" + rows("{clock[0]} --> {clock[1]} align:start\n{2}\n", cues)


def test_rolling_captions_give_each_line_once(tmp_path):
    youtube = vtt(
        (0, 4.49, f" \n{RINSE}".replace(" the", "<00:00:01.000><c> the</c>")),
        (4.49, 4.5, f"{RINSE}\n "),
        (4.5, 6, f"{RINSE}\n{RINSE}"),
        (6, 6.01, f"{RINSE}\n "),
        (6.01, 9, f"{RINSE}\n "),
        (9, 9.01, " \n "),
        (11, 18.2, f" \n{BOIL}"),
    )
    expected = [(0, 4.49, RINSE), (4.5, 6, RINSE), RICE[2]]
    assert read(saved(tmp_path / "a.en.vtt", youtube)) == {"a": expected}
    three = vtt(RICE[0], (4.5, 11, f"{RINSE}\n{COVER}"), (11, 18.2, f"{RINSE}\n{COVER}\n{BOIL}"))
    assert read(saved(tmp_path / "a.vtt", three)) == {"a": RICE}


def test_repeated_cues_stay_unless_whisper_underlines_their_words(tmp_path):
    twice = [(0, 1, "stir it"), (1, 2, "stir it")]
    assert read(saved(tmp_path / "a.vtt", vtt(*twice))) == {"a": twice}
    underlined = vtt((0, 1, "<u>stir</u> it"), (1, 2, "stir <u>it</u>"))
    assert read(saved(tmp_path / "a.vtt", underlined)) == {"a": [(0, 2, "stir it")]}


def test_entities_are_decoded(tmp_path):
    text = WHISPER["srt"].replace(RINSE, "a&nbsp;b &amp; don&#39;t&notice")
    assert read(saved(tmp_path / "a.srt", text))["a"][0][2] == "a b & don't&notice"


@pytest.mark.parametrize("text", ["lap 01:02.500 to 01:03.500", "R&amp;D <b> {\\an8} a\\Nb", "7"])
@pytest.mark.parametrize(("name", "write"), [("a.srt", to_srt), ("a.vtt", to_vtt)])
def test_our_own_subtitles_come_back(tmp_path, text, name, write):
    events = [(0, 1, text), (1, 2, ""), (2, 3, text)]
    assert read(saved(tmp_path / name, write(Event(*e) for e in events))) == {"a": events}


def test_a_videos_name_may_end_as_a_language_does(tmp_path):
    file = saved(tmp_path / "out/trip.it.srt", WHISPER["srt"])
    assert match_ids(read(file), ["trip.it.mp4"]) == {"trip": "trip.it.mp4"}
    assert match_ids(["trip.it"], read(file)) == {"trip.it": "trip"}
    assert list(read(file, film(tmp_path / "v/trip.it.mp4", 1))) == ["trip.it"]
    film(tmp_path / "out/trip.it.mp4", 1)
    saved(tmp_path / "out/trip.srt", WHISPER["srt"])
    assert set(read(file.parent)) == {"trip", "trip.it"}


def test_an_editors_subtitles_start_at_the_first_hour(tmp_path):
    file = saved(tmp_path / "a.srt", WHISPER["srt"].replace("00:00:", "01:00:"))
    assert read(file, film(tmp_path / "v/a.mp4", 20, 1)) == {"a": RICE}
    assert read(file, origin="1:00:00") == {"a": RICE}


def test_whispers_text_has_no_times(tmp_path):
    with pytest.raises(AiemError, match=r"a\.txt has no times"):
        read(saved(tmp_path / "a.txt", "Thank you.\n" * 5), fps="25")
