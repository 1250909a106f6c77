"""Every layout, holding the same two events."""

import datetime
import json

import openpyxl
import pytest

from aiem_jax.annotations.ids import bare_id
from aiem_jax.data.annotations import read_annotations
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

CUT, STIR = "cut the leek", "stir the soup"
EVENTS = (Event(1, 4.5, CUT), Event(5, 9, STIR))
SPANS = [[1, 4.5], [5, 9]]
SRT = "1\n00:00:01,000 --> 00:00:04,500\n<i>cut</i> the\nleek\n\n"
SRT += "2\n00:00:05,000 --> 00:00:09,000\n{\\an8}stir the soup\n"
VTT = "WEBVTT\nKind: captions\n\nNOTE checked\n\nfirst\n00:01.000 --> 00:04.500 align:start\n"
VTT += "<v Ann>cut<00:00:02.000><c> the</c><00:00:03.000> leek\n\nNOTE twice\n\n"
VTT += "second\n00:00:05.000 --> 00:00:09.000\nstir&nbsp;the soup\n"


def table(header, *rows, separator=","):
    return "\n".join([header, *rows, ""]).replace("|", separator)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def pairs():
    return zip(SPANS, (CUT, STIR), strict=True)


SAMPLES = {
    "pot.srt": SRT,
    "pot.pt-BR.vtt": VTT,
    "pot.mp4.en.srt": SRT,
    "pot.csv": table("start|end|text", f"1|4.5|{CUT}", f"5|9|{STIR}"),
    "epic.csv": table(
        "narration_id|video_id|narration_timestamp|start_timestamp|stop_timestamp|start_frame"
        "|stop_frame|narration|verb",
        f"pot_0|pot|00:00:01.20|00:00:01.00|00:00:04.50|60|270|{CUT}|cut",
        f"pot_1|pot|00:00:05.20|00:00:05.00|00:00:09.00|300|540|{STIR}|stir",
    ),
    "elan.txt": table(
        "Begin Time - msec|End Time - msec|Duration - msec|Steps|File|File Path",
        f"1000|4500|3500|{CUT}|pot.eaf|/home/notes/pot.eaf",
        f"5000|9000|4000|{STIR}|pot.eaf|/home/notes/pot.eaf",
        separator="\t",
    ),
    "pot.txt": table(
        f"default||00:00:01.000|1.0|00:00:04.500|4.5|00:00:03.500|3.5|{CUT}",
        f"default||00:00:05.000|5.0|00:00:09.000|9.0|00:00:04.000|4.0|{STIR}",
        separator="\t",
    ),
    "boris.tsv": table(
        "Observation id|Description|Media file|FPS|Subject|Behavior|Start (s)|Stop (s)",
        f"o1|morning|pot.mp4|25|cook|{CUT}|1.000|4.500",
        f"o2|evening|pot.mp4|25|cook|{STIR}|5.000|9.000",
        separator="\t",
    ),
    "boris_events.csv": table(
        "Observation id|Subject|Behavior|Behavior type|Time|Media file name",
        *(f"o1|cook|{CUT}|{mark}|pot.mp4" for mark in ("START|1.000", "STOP|4.500")),
        *(f"o1|cook|{STIR}|{mark}|pot.mp4" for mark in ("START|5.000", "STOP|9.000")),
    ),
    "vid2seq.csv": table(
        "video_id|duration|caption|start|end|asr_string",
        f'pot|10000000|"{[CUT, STIR]}"|"[1000000, 5000000]"|"[4500000, 9000000]"|[]',
    ),
    "charades.txt": f"pot 1.0 4.5##{CUT}\npot 5 9##{STIR}\n",
    "own.txt": f"pot.mp4\n 0:01.0 -  0:04.5  {CUT}\n 0:05.0 -  0:09.0  {STIR}\n",
    "own.jsonl": lines(
        *({"video": "pot", "start": a, "end": b, "sentence": s} for (a, b), s in pairs())
    ),
    "qv.jsonl": lines(*({"query": s, "vid": "pot", "relevant_windows": [t]} for t, s in pairs())),
    "tacos.json": lines(
        {"pot.avi": {"timestamps": [[30, 135], [150, 270]], "sentences": [CUT, STIR], "fps": 30,
                     "num_frames": 300}}
    ),
    "seconds.json": lines(
        {"pot": {"timestamps": SPANS, "sentences": [CUT, STIR], "fps": 30, "num_frames": 300}}
    ),
    "coin.json": lines(
        {"database": {
            "other": {"subset": "training", "annotation": []},
            "pot": {"subset": "testing",
                    "annotation": [{"segment": t, "label": s} for t, s in pairs()]},
        }}
    ),
    "timechat.json": lines({"pot.mp4": [{"timestamp": t, "caption": s} for t, s in pairs()]}),
    "timechat_references.json": lines(
        {"annotations": [{"image_id": "pot.mp4", "segments": SPANS, "caption": f"{CUT}. {STIR}."}]}
    ),
    "timechat_tokens.json": lines(
        {"annotations": [{"image_id": "pot.mp4", "id": 0, "segments": SPANS, "caption":
            f"<time_token_9> <time_token_44> {CUT} <time_token_49> <time_token_89> {STIR}"}]}
    ),
}  # fmt: skip


def read(path, **columns):
    (videos,) = read_annotations(path, "val", columns)
    return {bare_id(id): video.events for id, video in videos.items()}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", SAMPLES)
def test_every_layout_gives_the_same_events(tmp_path, name, ending):
    (tmp_path / name).write_bytes(("\ufeff" + SAMPLES[name].replace("\n", ending)).encode())
    assert read(tmp_path / name) == {"pot": EVENTS}


@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.vtt", VTT)])
def test_a_cue_may_end_in_a_number(tmp_path, name, text):
    (tmp_path / name).write_text(text.replace("leek", "leek\n7").replace("soup", "soup\n8"))
    assert [event.sentence for event in read(tmp_path / name)["a"]] == [f"{CUT} 7", f"{STIR} 8"]


def test_a_folder_of_subtitles_is_named_by_video(tmp_path):
    (tmp_path / "day2").mkdir()
    names = {"a.en.srt": SRT, "day2/a.vtt": VTT, "my.cat.srt": SRT, "a.info.json": "{}"}
    for name, text in (names | {"quiet.srt": ""}).items():
        (tmp_path / name).write_text(text)
    assert read(tmp_path) == {"a": EVENTS, "day2/a": EVENTS, "my.cat": EVENTS, "quiet": ()}
    (tmp_path / "a.de.srt").write_text(SRT)
    with pytest.raises(AiemError, match=r"a\.de\.srt and .*a\.en\.srt are both about a"):
        read(tmp_path)


def test_a_workbook_is_read_as_its_cells_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet("Events")
    rows = [["Steps"], [], ["video", "start", "end", "what"], [7, 1.234, "0:04,5", "cut, stir"]]
    for row in [*rows, [7, datetime.time(1, 30), datetime.time(0, 1, 35), "serve"]]:
        sheet.append(row)
    sheet["B5"].number_format = "h:mm"  # as Excel stores a typed 1:30
    book.save(file := tmp_path / "a.xlsx")
    events = (Event(1.234, 4.5, "cut, stir"), Event(90, 95, "serve"))
    assert read(file, sentence="what") == {"7": events}
    book.copy_worksheet(sheet)
    book.save(file)
    with pytest.raises(AiemError, match="has events in the sheets Events, Events Copy"):
        read(file, sentence="what")


def test_one_of_elans_tiers_is_chosen_by_name(tmp_path):
    header = "Begin Time - ss.msec|End Time - ss.msec|Hands|Gaze"
    (file := tmp_path / "pot.txt").write_text(
        table(header, f"1.0|4.5|{CUT}|", "2.0|3.0||down", f"5.0|9.0|{STIR}|", separator="\t")
    )
    assert read(file, sentence="hands") == {"pot": EVENTS}
    with pytest.raises(AiemError, match="could be 'Hands' or 'Gaze'"):
        read(file)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '[{"id": 1, "annotations": [{"result": []}]}]', "not supported.*known layouts"),
        ("a.jsonl", lines({"a": 1}, {"a": 2}), "not supported, with the keys 'a'.*known layouts"),
        ("a.json", '{"videos": [{"id": "a"}]}', "not supported.*known layouts"),
        ("a.eaf", "<?xml version='1.0'?>", "no header row.*known layouts"),
        ("a.xls", "\0\0", "neither text nor.*known layouts"),
        ("a.xlsx", "video,start", "not an Excel workbook"),
        ("a.srt", SRT.replace("00:00:05,000", "00:05"), "line 7: .* not a cue's start and end"),
        ("a.srt", "some words", "each cue needs"),
        ("a.txt", SAMPLES["charades.txt"] + "pot 1##x", "line 3: .* is not ID START END"),
        ("a.csv", SAMPLES["boris_events.csv"].rsplit("o1", 1)[0], "line 4: .* never stops"),
        ("a.csv", SAMPLES["vid2seq.csv"].replace("[4500000", "[id(1)"), "line 2: .* not a list"),
        ("a.json", SAMPLES["tacos.json"].replace("num_frames", "n"), "may be frames or seconds"),
        ("a.json", SAMPLES["timechat_references.json"].replace("the l", "1 oz. l"), "and 3 sent"),
    ],
)
def test_other_layouts_and_faults_are_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(AiemError, match=message):
        read(tmp_path / name)
