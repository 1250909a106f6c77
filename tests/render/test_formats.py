import html
import io
import json
import re

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.events import Event
from aiem_jax.render import formats

AWKWARD = [
    "<script>alert(1)</script> & <b>bold</b>",
    "one\n\n2\n00:00:09,000 --> 00:00:10,000\nmore",
    r"{\an8}braces and C:\Notes",
    "crème brûlée, 日本語",
    "7",
]


def read_back(text, format):
    """FFmpeg's reading: (start, end, what is shown), with any markup that it saw left in."""
    cues = []
    with av.open(io.BytesIO(text.encode()), format=format) as container:
        for packet in filter(lambda packet: packet.size, container.demux()):
            (cue,) = packet.decode()
            shown = cue.ass.decode().split(",", 8)[8]
            cues.append((packet.pts / 1000, (packet.pts + packet.duration) / 1000, shown))
    return cues


@pytest.mark.parametrize(("write", "format"), [(formats.to_vtt, "webvtt"), (formats.to_srt, "srt")])
def test_ffmpeg_reads_subtitles_back_as_text(write, format):
    events = [Event(3599.9996 + n, 3600.5 + n, text) for n, text in enumerate(AWKWARD)]
    cues = read_back(write(reversed(events)), format)
    assert [cue[:2] for cue in cues] == [(3600 + n, 3600.5 + n) for n in range(len(AWKWARD))]
    for (_, _, shown), text in zip(cues, AWKWARD, strict=True):
        assert r"{\an8}" not in shown and r"\N" not in shown
        assert shown.replace(r"\{{}", "{").replace("\u2060", "") == " ".join(text.split())


@given(st.lists(st.text(st.sampled_from("-><&\n\r\u2028\0 a1:{"), max_size=12), max_size=5))
def test_each_event_is_one_cue_whatever_it_says(sentences):
    events = [Event(n, n, text) for n, text in enumerate(sentences)]
    vtt, srt = formats.to_vtt(events), formats.to_srt(events)
    assert vtt.count("-->") == srt.count("-->") == len(events)
    assert len(vtt.splitlines()) == 2 + 3 * len(events) and len(srt.splitlines()) == 4 * len(events)
    shown = [html.unescape(line).strip("\u2060") for line in vtt.splitlines()[3::3]]
    assert shown == [formats.one_line(text) for text in sentences]


def test_json_keeps_sentences_exactly():
    events = [Event(5, 6, AWKWARD[1], 0.5, ("a", "b")), Event(1, 7, AWKWARD[3])]
    results = json.loads(formats.to_json({"a\nb": events}))["results"]
    assert [event["sentence"] for event in results["a\nb"]] == [AWKWARD[3], AWKWARD[1]]
    (line,) = formats.jsonl_line("a\u2028b", events[0]).splitlines()
    assert json.loads(line) == {
        "video": "a\u2028b",
        "start": 5,
        "end": 6,
        "sentence": AWKWARD[1],
        "score": 0.5,
        "phrases": ["a", "b"],
    }


def test_terminal_lines_hold_no_control_characters():
    line = formats.text_line(Event(59.96, 3725.04, "a\x1b[2J\nb"))
    assert line == " 1:00.0 - 1:02:05.0  a [2J b\n"


def test_chapters():
    events = [
        Event(2, 5, "short"),
        Event(5, 30, "long"),
        Event(31, 50, "same"),
        Event(50, 70, "same"),
        Event(3700, 3800, "late\n\nnews"),
        Event(3805, 3810, "too near the end"),
    ]
    assert formats.to_chapters(events, 3810) == "0:00 long\n0:31 same\n1:01:40 late news\n"


def test_too_few_chapters_are_pointed_out(caplog):
    assert formats.to_chapters([Event(20, 40, "a")], 60) == "0:00 Start\n0:20 a\n"
    assert "YouTube needs 3 chapters" in caplog.text


@given(st.lists(st.tuples(st.floats(0, 300), st.floats(0, 50)), max_size=30))
def test_chapters_keep_youtubes_rules(spans):
    events = [Event(start, start + length, f"e{n}") for n, (start, length) in enumerate(spans)]
    times = re.findall(r"^(\d+):(\d\d) ", formats.to_chapters(events, 300), re.MULTILINE)
    starts = [60 * int(minutes) + int(seconds) for minutes, seconds in times]
    assert starts[0] == 0
    assert all(end - start >= 10 for start, end in zip(starts, [*starts[1:], 300], strict=True))


@pytest.mark.parametrize("title", ["<b> step {}", "{} " + "é" * 3000])
def test_chapters_fit_a_youtube_description(title):
    events = [Event(20 * n, 20 * n + 15, title.format(n)) for n in range(900)]
    lines = formats.to_chapters(events, 18_000).splitlines(keepends=True)
    assert 4000 < len("".join(lines).encode()) <= 5000 and not set("<>") & set("".join(lines))
    assert lines[0].startswith("0:00 ") and lines[-1].startswith("4:")
