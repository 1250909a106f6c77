import csv
import json
import socket
from types import SimpleNamespace

import numpy as np
import pytest

from aiem_jax import Captioner
from aiem_jax.cli.main import main
from aiem_jax.data.transcripts import Transcript, Whisper
from aiem_jax.decode.local_writer import LocalWriter
from aiem_jax.decode.writer import Sentence
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import StalledError, Video
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.speech.transcriber import Transcriber
from aiem_jax.zero_shot import clips, matching, motion, picking
from aiem_jax.zero_shot.pace import Pace
from aiem_jax.zero_shot.spans import Span
from tests.phrases.fakes import chat_server
from tests.sounds import babble, write_sound
from tests.speech.test_training import Unseekable
from tests.speech.test_transcriber import Scripted
from tests.videos import write_video
from tests.zero_shot.scenes import COLORS, backdrop, embed_color, footage, slide

# A minute about each of two colors.
TALK = [
    Event(6 * n, 6 * n + 5, f"We like the {'red' if n < 10 else 'blue'} paint.") for n in range(20)
]


class ColorText:
    name = "colors"

    def __init__(self):
        self.identity, self.calls = "weights-1", 0

    def embed(self, texts, batch=None):
        self.calls += 1
        rows = [[color in text.lower() for color in (*COLORS, "gray")] for text in texts]
        return np.array(rows, np.float32)


class ColorWriter:
    """Is unsure of green."""

    def __init__(self):
        self.asked = []

    def look(self, frames, questions, seconds):
        self.asked.append(SimpleNamespace(frames=len(frames), text=questions[0].text))
        color = list(COLORS)[embed_color(frames[0])[:3].argmax()]
        log_probs = 0, -4 * (color == "green")
        answer = Sentence(f"A {color} box is sliding, possibly home", 0, 5, True, log_probs)
        return SimpleNamespace(answer=lambda _: answer, odds=lambda asked: [0] * len(asked))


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
    made = ColorWriter()
    monkeypatch.setattr(LocalWriter, "load", lambda *_: made)
    return made


@pytest.fixture
def phrases(tmp_path, text):
    (tmp_path / "list.txt").write_text("red\ngreen\n")
    return tmp_path / "list.txt"


def caption(*stretches, **options):
    events = Captioner.load("zero-shot", **options).caption(footage(*stretches))
    return [(round(event.start), round(event.end), event.sentence) for event in events]


def video_file(path, *stretches, rate=8):
    write_video(path, [picture for _, picture in footage(*stretches, rate=rate)], fps=rate)
    return str(path)


def test_long_movement_is_one_event_and_stillness_parts_two(writer):
    assert caption((20, "red"), (4, None), (2, "red"), (3, None)) == [
        (0, 20, "A red box is sliding."),
        (24, 26, "A red box is sliding."),
    ]


def test_the_option_decides_whether_an_unsure_sentence_is_given(writer, caplog):
    assert caption((3, "green")) == []
    assert "its best score is 0.02, and must be over 0.50" in caplog.text
    assert caption((3, "green"), config={"decode.silence": 1}) == [
        (0, 3, "A green box is sliding.")
    ]
    assert caption((3, "red"), config={"decode.silence": 0}) == []


def test_a_still_video_costs_no_writing_and_says_why_it_is_empty(writer, caplog):
    assert caption((3, None)) == [] and not writer.asked
    assert "gave no event: nothing moves" in caplog.text


def test_a_span_is_shown_with_four_frames_its_own_words_and_the_prompt(writer):
    speech = [Event(1, 3, "Take the lid."), Event(10, 12, "Goodbye.")]
    Captioner.load("zero-shot", prompt="lids").caption(
        footage((6, "red"), (7, None)), speech=speech
    )
    [asked] = writer.asked
    assert asked.frames == 4 and "Goodbye" not in asked.text
    assert "Take the lid." in asked.text and "lids" in asked.text


def test_a_live_source_is_heard_only_on_request(writer, tmp_path, monkeypatch):
    monkeypatch.setattr(Transcriber, "load", lambda *_: Transcriber(Scripted()))
    moving = [picture for _, picture in footage((6, "red"), (4, None))]
    monkeypatch.setattr(motion, "pictures", lambda video: _beside_sound(video, moving))
    path = write_sound(tmp_path / "a.mkv", {1: babble(2)}, "flac", pictures=np.arange(0, 10, 0.5))
    for speech in (None, "whisper"):
        Captioner.load("zero-shot").caption(Unseekable(path), speech=speech)
    assert ["Word." in asked.text for asked in writer.asked] == [False, True]


def _beside_sound(video, pictures):
    """The video is read as usual, which is how its sound arrives, but shows these pictures."""
    times = np.arange(len(pictures)) / 8
    for time, picture, _ in zip(times, pictures, video.frames(times, None), strict=False):
        yield time, picture


def test_a_still_slide_is_read_from_one_frame(writer):
    assert [event[:2] for event in caption((4, None, slide("Sales", "by region")))] == [(0, 4)]
    [asked] = writer.asked
    assert asked.frames == 1 and "slide" in asked.text


@pytest.mark.parametrize(("live", "counts"), [(True, [4, 3, 2]), (False, [4, 4, 4])])
def test_a_slow_writer_gets_fewer_frames_of_a_live_source(writer, monkeypatch, live, counts):
    """A span comes every 8 s, and takes 10 s with four frames and 10.5 s with three."""
    ends = [0, 10, 20.5, 30]
    monkeypatch.setattr(clips, "Pace", lambda: Pace(lambda: ends[len(writer.asked)]))
    with Video(footage(*[(5, "red"), (3, None)] * 3, (1, None))) as video:
        video.clock._opened -= 100 * live  # or else it arrives faster than it plays
        Captioner.load("zero-shot").caption(video)
    assert [asked.frames for asked in writer.asked] == counts


def test_a_local_writer_is_given_the_frames_and_nothing_is_sent(tiny_writer, monkeypatch):
    reached, look = [], LocalWriter.look

    def coached(*arguments):
        sight = look(*arguments)
        return SimpleNamespace(
            answer=lambda q: Sentence("A red box is seen sliding", sight.answer(q).log_prob, 99),
            odds=sight.odds,
        )

    monkeypatch.setattr(LocalWriter, "look", coached)
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: reached.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: reached.append(address))
    found = caption((5, "red"), writer=tiny_writer, config={"decode.silence": 1})
    assert found == [(0, 5, "A red box is sliding.")]
    assert not reached


def test_a_talk_is_transcribed_and_gets_chapters(writer, tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr(
        Whisper, "transcript", lambda w, _: models.append(w.name) or Transcript(TALK)
    )
    talk = video_file(tmp_path / "talk.mp4", (121, None), rate=1)
    captioner = Captioner.load("zero-shot", config={"speech.model": "mine"})
    chapters = captioner.caption(talk)
    assert models == ["mine"] and not writer.asked
    assert 60 in [each.start for each in chapters] and chapters[-1].end == 121
    assert all("blue" in each.sentence.lower() for each in chapters if each.start == 60)
    assert captioner.caption(talk, speech="none") == []


def test_a_few_words_over_a_still_picture_are_one_chapter(writer):
    [event] = Captioner.load("zero-shot").caption(footage((6, None)), speech=TALK[:1])
    assert event == Event(0, 6, "Red paint")


def test_transcripts_alone_need_no_writer(text, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(LocalWriter, "load", lambda *_: pytest.fail("a writer was loaded"))
    (tmp_path / "speech").mkdir()
    (tmp_path / "speech/a.vtt").write_text("WEBVTT\n\n00:01.000 --> 00:09.000\nIt is red paint.\n")
    truth = {"a": {"duration": 10, "timestamps": [[0, 10]], "sentences": ["Red paint"]}}
    (tmp_path / "val.json").write_text(json.dumps(truth))
    speech = ["zero-shot", "--speech", str(tmp_path / "speech")]
    assert main(["caption", *speech, "--format", "jsonl"]) == 0
    assert json.loads(capsys.readouterr().out)["sentence"] == "Red paint"
    monkeypatch.setattr("aiem_jax.metrics.scorer.has_java", lambda: False)
    assert main(["evaluate", *speech, "--references", str(tmp_path / "val.json"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["f1"] == pytest.approx(100)


def test_a_server_titles_each_chapter_from_its_frames_and_words(text, tmp_path):
    talk = video_file(tmp_path / "talk.mp4", (121, None), rate=1)
    with chat_server(lambda _: "Farbe") as (url, requests):
        chapters = Captioner.load("zero-shot", server=url).caption(talk, speech=TALK)
    assert [each.sentence for each in chapters] == ["Farbe"] * len(requests) and len(requests) > 1
    *pictures, request = requests[0][1]["messages"][0]["content"]
    assert len(pictures) == 4 and "red paint" in request["text"] and "blue" not in request["text"]


def test_a_server_drafts_a_folder_into_a_table(text, tmp_path, monkeypatch):
    (tmp_path / "videos").mkdir()
    video_file(tmp_path / "videos/moves.mp4", (5, "red"))
    video_file(tmp_path / "videos/still.mp4", (3, None))
    monkeypatch.setenv("MY_KEY", "secret")
    answer = "Eine Kiste rutscht, vielleicht. Sie ist rot."
    with chat_server(lambda _: answer, ["a", "b"]) as (url, requests):
        flags = ["--server", url, "--writer", "b", "--api-key-env", "MY_KEY"]
        flags += ["--prompt", "boxes", "--language", "German", "-o", str(tmp_path / "draft.csv")]
        assert main(["caption", "zero-shot", str(tmp_path / "videos"), *flags]) == 0
    row, empty = csv.DictReader((tmp_path / "draft.csv").read_text().splitlines())
    assert (empty["video"], empty["sentence"]) == ("still.mp4", "")
    assert (row["video"], row["sentence"]) == ("moves.mp4", answer)
    [(headers, body)] = requests
    assert (headers["Authorization"], body["model"]) == ("Bearer secret", "b")
    *pictures, request = body["messages"][0]["content"]
    assert len(pictures) == 4 and "boxes" in request["text"] and "in German" in request["text"]


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("zero-shot", {"phrases": "list.txt", "writer": "w"}, "writes nothing"),
        ("zero-shot", {"config": {"decode.beams": 2}}, "not decode.beams"),
        ("zero-shot", {"phrases": "list.txt", "prompt": "p"}, "writes nothing"),
        ("zero-shot", {"language": "German"}, "needs --server"),
        ("run/model", {"prompt": "p"}, "for zero-shot"),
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


def test_a_phrase_that_everyday_life_fits_as_well_is_not_said(phrases, monkeypatch, caplog):
    reddish = backdrop()
    reddish[..., 0] += 100
    assert caption((3, "green", reddish), phrases=phrases) == [(0, 3, "green")]
    phrases.write_text("red")
    assert caption((3, "green", reddish), phrases=phrases) == [(0, 3, "red")]
    monkeypatch.setattr(picking, "EVERYDAY", ("something green", "also red"))
    assert caption((3, "green", reddish), phrases=phrases) == []
    assert "none of the phrases fits" in caplog.text
    assert caption((3, "red"), phrases=phrases) == [(0, 3, "red")]


def test_an_everyday_span_that_ends_in_a_phrase_gets_it(phrases, text, monkeypatch):
    phrases.write_text("red")
    monkeypatch.setattr(picking, "EVERYDAY", ("something green",))
    pick = Captioner.load("zero-shot", phrases).zero_shot.picker
    green, red = text.embed(["green", "red"])
    assert pick(Span(0, 3, [], np.array([green, green, red]))).sentence == "red"
    assert pick(Span(0, 3, [], np.array([red, green, green]))) is None


def test_embeddings_are_stored_by_phrases_and_weights(phrases, text):
    def calls():
        for _ in range(2):
            Captioner.load("zero-shot", phrases)
        return text.calls

    assert calls() == 2  # the list, and the phrases that compete with it
    next(phrases.parent.rglob("embeddings.npy")).write_bytes(b"damaged")
    assert calls() == 3
    text.identity = "weights-2"
    assert calls() == 5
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
    assert {"bench", "barbell", "weights", "lifting"} & set(event.sentence.rstrip(".").split())
