import dataclasses

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.config import load_settings
from aiem_jax.decode.consensus import Consensus
from aiem_jax.online.settings import Writer
from aiem_jax.online.spans.describing import Candidates
from aiem_jax.online.vlm.describing import pooled
from aiem_jax.online.vlm.prompts import Prompts, Text
from aiem_jax.online.vlm.shown_frames import RecentFrames, shown_frames
from aiem_jax.train import workdir


@given(st.integers(0, 1000), st.integers(1, 128), st.integers(1, 8))
def test_a_span_is_shown_by_frames_from_the_middle_of_each_part(first, length, count):
    shown = shown_frames(range(first, first + length), count)
    assert len(shown) == count and shown == sorted(shown)
    assert first <= shown[0] and shown[-1] < first + length
    for part, frame in enumerate(shown):
        middle = first + (part + 0.5) * length / count
        assert abs(frame + 0.5 - middle) <= length / count / 4 + 2


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_a_stream_keeps_few_frames_and_all_that_a_span_can_be_shown_by(count):
    recent, wait = RecentFrames(count, 128, 8), 8
    for frame in range(300):
        recent.add(frame)
        assert len(recent.pictures) <= wait + 18 * count
        after = frame + 1 - wait  # the longest wait
        for first in range(max(0, after - 128), after):
            assert all(recent.pictures[n] == n for n in shown_frames(range(first, after), count))


@pytest.fixture(scope="module")
def prompts(tiny_writer):
    chat = Chat.load(tiny_writer, pretrained.writer_spec(tiny_writer))
    return Prompts(chat, Writer(frames=1), hears=True)


texts = st.lists(st.sampled_from(["red", "<image>", "<end_of_utterance>", "é", "\n"])).map(" ".join)


@given(texts, st.lists(texts, max_size=2), texts)
def test_a_prompt_has_one_length_and_the_same_marks_whatever_its_text(prompts, before, more, said):
    plain, ids = prompts.ids(Text()), prompts.ids(Text(before, more, said))
    assert len(ids) == len(plain) and ids[-1] == plain[-1]
    marks = list(prompts.chat.tokenizer.get_added_tokens_decoder())
    assert ids[np.isin(ids, marks)].tolist() == plain[np.isin(plain, marks)].tolist()


def test_long_phrases_leave_half_of_the_text_to_the_speech(prompts):
    ids = prompts.ids(Text("blue " * 99, ["green " * 99], "red " * 99))
    words = prompts.chat.text(ids[ids >= 0]).split()
    assert words.count("red") >= 40 and words.count("green") and words.count("blue")


def test_trust_decides_whose_sentence_is_said():
    written = Candidates(
        ["a dog runs", "a dog is running"], np.array([0.8, 0.2]), np.array([0.8, 0.2])
    )
    own = Candidates(["two cats sleep"], np.array([3.0]), np.array([3.0]))

    def said(trust):
        offer = pooled(written, own, trust)
        return offer.sentences[Consensus([]).best(*offer)]

    assert [said(trust) for trust in (0, 0.3, 0.7, 1)] == 2 * own.sentences + 2 * ["a dog runs"]


def test_a_run_of_the_former_base_resumes_with_its_own_settings(tmp_path):
    saved = dataclasses.replace(load_settings("aiem_base"), preset="base")
    workdir.record_run(epath.Path(tmp_path), saved, {})
    for preset in ("base", "aiem_base"):
        resumed = workdir.resumed_settings(epath.Path(tmp_path), saved, load_settings(preset))
        assert resumed.for_export() == saved.for_export()
        assert resumed.mesh == saved.mesh
