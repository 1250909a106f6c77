"""From a transcript's file to the rows that a model reads."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.data import transcripts
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.speech.stream import SpeechStream
from aiem_jax.speech.words import NO_WORDS, Words
from tests.tiny_towers import tokenizer

CUES = st.lists(
    st.builds(
        lambda start, length, words: Event(start, start + length, " ".join(words)),
        st.floats(0, 200),
        st.floats(0, 9),
        st.lists(st.sampled_from(["red", "light.", "is", "now", "色"]), max_size=9),
    ),
    max_size=12,
)


def stream_of(tokens):
    vectors = np.random.default_rng(0).normal(size=(tokens.get_vocab_size(), 6))
    return SpeechStream(tokens.to_str(), vectors.astype(np.float16))


STREAM = stream_of(tokenizer())


def test_words_are_spread_over_their_cue_and_notes_are_no_words():
    words = Words.of([Event(10, 12, "切る"), Event(0, 4, "[Music] Cut the  onion. >> Now")])
    assert words.texts.tolist() == [" Cut", " the", " onion.", " Now", " 切", "る"]
    assert words.times.tolist() == [1, 2, 3, 4, 11, 12]


@given(CUES, st.integers(1, 149))
def test_a_row_depends_only_on_the_words_spoken_by_its_time(cues, count):
    words, times = Words.of(cues), np.arange(1, 151) * 1.5
    whole = STREAM.rows(words, times, 1.5)
    so_far = STREAM.rows(words.between(-1, times[count - 1]), times, 1.5)
    np.testing.assert_allclose(so_far[:count], whole[:count], atol=2e-3)
    assert whole.any() == bool(len(words.times))


def test_no_transcript_gives_zeros_and_a_special_token_is_spelled():
    times = np.arange(1.0, 9)
    assert not STREAM.rows(NO_WORDS, times, 1).any()
    changed = STREAM.vectors.copy()
    changed[tokenizer().token_to_id("</s>")] *= -1
    other, words = SpeechStream(STREAM.tokenizer_json, changed), Words.of([Event(0, 1, "</s>")])
    np.testing.assert_array_equal(other.rows(words, times, 1), STREAM.rows(words, times, 1))


SAID = "now cut the onion and put it in the pan " * 3
ROLLING = """WEBVTT

00:01.000 --> 00:03.000
cut<00:00:02.000><c> onions</c>

00:03.000 --> 00:03.010
cut onions

00:03.010 --> 00:05.010
cut onions
stir<00:00:04.000><c> well</c>
"""
SEGMENTS = [
    {"start": 1, "end": 3, "text": " cut onions"},
    {"start": 3, "end": 5, "text": " stir well"},
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.en.vtt", ROLLING),
        ("a.tsv", "start\tend\ttext\n1000\t3000\tcut onions\n3000\t5000\tstir well\n"),
        ("a.json", json.dumps({"text": "", "segments": SEGMENTS, "language": "en"})),
    ],
)
def test_rolling_captions_and_whispers_files_give_each_word_once(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    words = transcripts.read_some(tmp_path, ["v_a", "b"])["v_a"].words(6)
    assert words.text == "cut onions stir well"
    np.testing.assert_allclose(words.times, [2, 3, 4, 5], atol=0.02)


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        (1000, 15000, "runs to 15000 s, and its video lasts 60 s"),
        (100, 115, "of another video"),
        (0.1, 0.35, "has 30 words in 0.25 s"),
    ],
)
def test_a_transcript_that_cannot_be_the_videos_is_named(tmp_path, start, end, cause):
    for name, times in (("clip", (start, end)), ("clip2", (0, 64))):
        segments = [{"start": times[0], "end": times[1], "text": SAID}]
        (tmp_path / f"{name}.json").write_text(json.dumps({"text": "", "segments": segments}))
    found = transcripts.read_some(tmp_path, ["clip", "clip2"])
    assert len(found["clip2"].words(60).times) == 30
    with pytest.raises(AiemError, match=rf"clip\.json .*{cause}"):
        found["clip"].words(60)


def test_transcripts_of_other_videos_only_are_refused(tmp_path):
    (tmp_path / "a.vtt").write_text(ROLLING)
    with pytest.raises(AiemError, match=r"has no transcript of b, c\. It has those of a"):
        transcripts.read_some(tmp_path, ["b", "c"])
    assert transcripts.read_some(tmp_path / "a.vtt", ["b"], lone=True)["b"].end == 5.01
