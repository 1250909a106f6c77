import csv
import socket
from types import SimpleNamespace

import numpy as np
import pytest

from aiem_jax import Captioner
from aiem_jax.cli.main import main
from aiem_jax.decode.local_writer import LocalWriter
from aiem_jax.decode.writer import Sentence
from aiem_jax.errors import AiemError
from aiem_jax.media.video import StalledError, Video
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.zero_shot import matching, picking
from tests.phrases.fakes import chat_server
from tests.videos import write_video
from tests.zero_shot.scenes import COLORS, backdrop, embed_color, footage


class ColorText:
    name = "colors"

    def __init__(self):
        self.identity, self.calls = "weights-1", 0

    def embed(self, texts, batch=None):
        self.calls += 1
        return np.array([[*(color in text for color in COLORS), 0] for text in texts], np.float32)


class ColorWriter:
    """Takes green for blue."""

    image_size = 64

    def look(self, frames, questions):
        color = ["red", "blue", "blue"][embed_color(frames[0])[:3].argmax()]
        answer = Sentence(f"A {color} box is sliding, possibly to a party", -3.0, 9)
        return SimpleNamespace(answer=lambda _: answer, odds=lambda asked: [2] * len(asked))


@pytest.fixture
def text(monkeypatch, tmp_path):
    """Puts towers that know three colors in SigLIP's place."""
    tower = ColorText()
    vision = SimpleNamespace(
        spec=SimpleNamespace(image_size=64), embed=lambda x: [embed_color(x[0])]
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(matching.TextEncoder, "load", lambda _: tower)
    monkeypatch.setattr(matching, "load_vit", lambda *_: ())
    monkeypatch.setattr(matching, "VisionEncoder", lambda _: vision)
    monkeypatch.setattr(matching, "siglip_logit", lambda _: (20, -15))
    monkeypatch.setattr(picking.pretrained, "identity", lambda _: tower.identity)
    return tower


@pytest.fixture
def writer(monkeypatch, text):
    monkeypatch.setattr(LocalWriter, "load", lambda *_: ColorWriter())


@pytest.fixture
def phrases(tmp_path, text):
    (tmp_path / "list.txt").write_text("red\ngreen\n")
    return tmp_path / "list.txt"


def caption(*stretches, **options):
    events = Captioner.load("zero-shot", **options).caption(footage(*stretches))
    return [(round(event.start), round(event.end), event.sentence) for event in events]


def test_long_movement_is_one_event_and_stillness_parts_two(writer):
    assert caption((20, "red"), (4, None), (2, "red"), (3, None)) == [
        (0, 20, "A red box is sliding."),
        (24, 26, "A red box is sliding."),
    ]


def test_the_option_decides_whether_an_unsupported_sentence_is_given(writer):
    assert caption((3, "green")) == []
    assert caption((3, "green"), config={"decode.silence": 1}) == [(0, 3, "A blue box is sliding.")]
    assert caption((3, "red"), config={"decode.silence": 0}) == []


def test_two_things_that_pass_each_other_are_two_events(writer):
    def passing():
        for number in range(48):
            picture, front = backdrop(), max(0, 4 * number - 16)
            picture[10:42, max(0, front - 32) : front] = COLORS["red"]
            picture[44:76, ::-1][:, max(0, front - 32) : front] = COLORS["blue"]
            yield number / 8, picture

    events = Captioner.load("zero-shot").caption(passing())
    assert sorted(event.sentence.split()[1] for event in events) == ["blue", "red"]
    assert all(event.start < 2 and event.end > 4.5 for event in events)


def test_a_local_writer_is_given_the_frames_and_nothing_is_sent(text, tiny_writer, monkeypatch):
    reached, look = [], LocalWriter.look

    def coached(self, frames, questions):
        sight = look(self, frames, questions)
        return SimpleNamespace(
            answer=lambda q: Sentence("A red box is seen sliding", sight.answer(q).log_prob, 6),
            odds=lambda asked: np.abs(sight.odds(asked)),
        )

    monkeypatch.setattr(LocalWriter, "look", coached)
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: reached.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: reached.append(address))
    found = caption((5, "red"), writer=tiny_writer, config={"decode.silence": 1})
    assert found == [(0, 5, "A red box is sliding.")]
    assert not reached


def test_a_server_drafts_a_folder_into_a_table(text, tmp_path, monkeypatch):
    (tmp_path / "videos").mkdir()
    for name, color in ("moves.mp4", "red"), ("still.mp4", None):
        pictures = [picture for _, picture in footage((3, color))]
        write_video(tmp_path / "videos" / name, pictures, fps=8)
    monkeypatch.setenv("MY_KEY", "secret")

    def reply(request):
        checks = "Is the box sliding?" in request["messages"][0]["content"][-1]["text"]
        return "Yes, it is." if checks else "A red box slides. It is small."

    with chat_server(reply, ["a", "b"]) as (url, requests):
        flags = ["--server", url, "--writer", "b", "--api-key-env", "MY_KEY"]
        out = ["-o", str(tmp_path / "draft.csv")]
        assert main(["caption", "zero-shot", str(tmp_path / "videos"), *flags, *out]) == 0
    row, empty = csv.DictReader((tmp_path / "draft.csv").read_text().splitlines())
    assert (empty["video"], empty["sentence"]) == ("still.mp4", "")
    assert (row["video"], row["sentence"]) == ("moves.mp4", "A red box is sliding.")
    asked = [(headers["Authorization"], body["model"]) for headers, body in requests]
    assert asked == [("Bearer secret", "b")] * 3


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("zero-shot", {"phrases": "list.txt", "writer": "w"}, "writes nothing"),
        ("zero-shot", {"config": {"decode.beams": 2}}, "not decode.beams"),
        ("zero-shot", {"api_key": "k"}, "--server names none"),
        ("zero-shot", {"server": "localhost/v1"}, "should start with http"),
        ("run/model", {"writer": "w"}, "for zero-shot"),
    ],
)
def test_options_that_would_go_unused_are_refused(model, options, cause):
    with pytest.raises(AiemError, match=cause):
        Captioner.load(model, **options)


@pytest.mark.parametrize("error", [StalledError, KeyboardInterrupt])
def test_a_broken_stream_keeps_the_event_in_progress(writer, error):
    def stop(position):
        if position == 3:
            raise error("stopped")

    with Video(footage((5, "red"))) as video:
        video.on_position = stop
        events = Captioner.load("zero-shot").stream(video)
        assert next(events).end == pytest.approx(3, abs=0.2)
        with pytest.raises(error):
            next(events)


def test_listed_things_are_named_and_others_are_not(phrases):
    events = caption((5, "red"), (5, "blue"), (5, "green"), phrases=phrases)
    assert events == [(0, 6, "red"), (9, 15, "green")]


def test_embeddings_are_stored_by_phrases_and_weights(phrases, text):
    def calls():
        for _ in range(2):
            Captioner.load("zero-shot", phrases)
        return text.calls

    assert calls() == 1
    next(phrases.parent.rglob("embeddings.npy")).write_bytes(b"damaged")
    assert calls() == 2
    text.identity = "weights-2"
    assert calls() == 3
    phrases.write_text("blue")
    assert caption((2, "blue"), phrases=phrases) == [(0, 2, "blue")]


def test_an_unwritable_cache_only_warns(phrases, caplog):
    (phrases.parent / "cache").write_text("a file")
    assert caption((2, "red"), phrases=phrases) == [(0, 2, "red")]
    assert "could not be stored" in caplog.text


def test_a_table_needs_the_same_embedder(text, tmp_path):
    PhraseTable.embed([Phrase("blue", 1, None)], text).save(tmp_path / "table")
    assert caption((2, "blue"), phrases=tmp_path / "table") == [(0, 2, "blue")]
    text.identity = "weights-2"
    with pytest.raises(AiemError, match="embedded by colors"):
        Captioner.load("zero-shot", tmp_path / "table")


@pytest.mark.slow
def test_real_footage_is_worded_and_a_frozen_picture_is_not(shared):
    with Video(min((shared / "data/clips/train").glob("*_BenchPress_*"))) as video:
        pictures = list(video.frames(np.arange(24) / 8, None))
    frames = [(n / 8, picture) for n, picture in enumerate(pictures + pictures[-1:] * 40)]
    [event] = Captioner.load("zero-shot").caption(frames)
    assert event.start == 0 and 2 < event.end < 3.5
    assert {"bench", "barbell", "weights"} & set(event.sentence.rstrip(".").split())
