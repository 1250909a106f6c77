"""Models that read speech, alone and beside pictures and feature files."""

import dataclasses
import io
import json
import logging
import shutil

import numpy as np
import pytest
from etils import epath

from aiem_jax import AiemError, Captioner, Dataset, Event, Inputs, load_settings
from aiem_jax.cli.main import main
from aiem_jax.data import visual_tokens
from aiem_jax.data.prepare import gather
from aiem_jax.media.video import Video
from aiem_jax.online.text_decoder import tokenizer_of
from aiem_jax.online.vlm.prompts import Prompts
from aiem_jax.render.formats import to_vtt
from aiem_jax.speech.live import MOST_WAIT_SECONDS
from aiem_jax.speech.transcriber import Transcriber
from aiem_jax.speech.words import Words
from aiem_jax.systems.registry import load_export
from aiem_jax.text.vocabulary import Vocabulary
from tests.online.spans.test_model import TALKATIVE, TINY
from tests.sounds import RATE, babble, write_sound
from tests.speech.test_transcriber import Scripted
from tests.speech.test_whisper import REAL, said
from tests.tiny_data import COLOURS, flags, write_dataset


def keys_of(towers):
    names = {"retrieval.embedder": towers["bert"], "speech.embedder": towers["bert"]}
    return TINY | names | {"vision.name": towers["dinov2"], "model.streams": ""}


def aiem(*words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aiem_jax.metrics.scorer.has_java", lambda: False)
        return main(list(map(str, words)))


def train(data, name, keys, *inputs, preset="small"):
    splits = ["--train", data / "train.json", "--val", data / "val.json"]
    return aiem(
        "train", "--config", preset, "--workdir", data / name, *splits, *inputs, *flags(keys)
    )


def timed(events, until=np.inf):
    return [(round(e.start, 2), round(e.end, 2), e.sentence) for e in events if e.end <= until]


def predicted(path):
    results = json.loads(path.read_text())["results"]
    return {n: timed(Event(*e["timestamp"], e["sentence"]) for e in results[n]) for n in results}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each event's colour is said while it lasts. Two videos have no transcript."""
    folder = write_dataset(tmp_path_factory.mktemp("data"))
    (folder / "speech").mkdir()
    for split in ("train", "val"):
        for name, video in list(json.loads((folder / f"{split}.json").read_text()).items())[:-1]:
            spans = zip(video["timestamps"], video["sentences"], strict=True)
            cues = [Event(*span, f"the {text.split()[1]} is glowing.") for span, text in spans]
            (folder / "speech" / f"{name}.vtt").write_text(to_vtt(cues))
    return folder


@pytest.fixture(scope="module")
def alone(data, towers):
    assert train(data, "alone", keys_of(towers), "--speech", data / "speech") == 0
    return data / "alone/model"


@pytest.fixture(scope="module")
def joined(data, towers, presets):
    """Patch tokens, motion, feature files and speech, with a language model as the decoder."""
    inputs = [
        word for name in ("videos", "features", "speech") for word in (f"--{name}", data / name)
    ]
    keys = presets.values("large") | {"speech.embedder": towers["bert"], "speech.tokens": 16}
    assert train(data, "joined", keys, *inputs, preset="large") == 0
    return data / "joined/model", inputs


def test_an_event_depends_on_no_word_after_the_declared_delay(alone):
    captioner, random = Captioner.load(alone, config=TALKATIVE), np.random.default_rng(0)

    def talk():
        return [Event(n, n + 1, f"the {random.choice(list(COLOURS))}") for n in range(60)]

    cues, delay = talk(), captioner.model.settings.spans.delay_seconds
    whole, noticed = captioner.caption_speech(cues, 60), 0
    for now in range(15, 55, 8):
        changed = captioner.caption_speech(cues[:now] + talk()[now:], 60)
        assert timed(changed, now - delay) == timed(whole, now - delay) != []
        noticed += timed(changed) != timed(whole)
    assert noticed


def test_the_decoder_reads_a_spans_own_words_as_plain_text(alone, towers):
    model = Captioner.load(alone).model.model
    vocabulary = Vocabulary(tokenizer_of(towers["bert"]), 0)
    model = dataclasses.replace(model, vocabulary=vocabulary)
    words = Words.of([Event(0, 1, "red"), Event(7, 12, "the </s> is"), Event(12, 13, "blue")])
    [tokens] = model.spoken(model.said(words, np.array([[10.0, 12.0]])))
    assert vocabulary.decode(tokens[tokens >= 0].tolist()) == "the </s> is"
    assert vocabulary.words()[tokens[tokens >= 0]].all()


def test_transcripts_alone_are_captioned_and_never_replaced(alone, data, tmp_path, capsys):
    speech, out = ["--speech", data / "speech", *flags(TALKATIVE)], tmp_path / "all.json"
    assert aiem("caption", alone, *speech, "-o", out) == 0
    own = Captioner.load(alone, config=TALKATIVE).caption_speech(data / "speech/val_0.vtt")
    assert sorted(predicted(out)["val_0"]) == sorted(timed(own)) != []

    assert aiem("evaluate", alone, *speech, "--references", data / "val.json") == 0
    assert "1 of 3 videos have no transcript" in capsys.readouterr().err
    before = (target := data / "speech/val_0.vtt").read_text()
    assert aiem("caption", alone, *speech, data / "videos/val_0.mp4", "-o", target, "--overwrite")
    assert target.read_text() == before


@pytest.mark.slow
def test_the_writer_of_base_learns_to_word_speech_alone(data, towers, tiny_writer, monkeypatch):
    keys = {"writer.name": tiny_writer, "writer.text_tokens": 96, "writer.rank": 8}
    keys |= keys_of(towers) | {"writer.steps": 200, "writer.learning_rate": 0.01}
    keys |= {"speech.lead_seconds": 0, "writer.phrases": 1}
    assert train(data, "base", keys, "--speech", data / "speech", preset="base") == 0
    assert set(load_export(data / "base/model").params["writer"]) == {"decoder"}

    alone = TALKATIVE | {"writer.trust": 1, "decode.beams": 1}
    captioner, told, ids = Captioner.load(data / "base/model", config=alone), [], Prompts.ids
    monkeypatch.setattr(Prompts, "ids", lambda own, text: told.append(text) or ids(own, text))
    for colour in COLOURS:
        told.clear()
        cues = [Event(n, n + 2, f"the {colour} is glowing.") for n in range(0, 10, 2)]
        sentences = [event.sentence for event in captioner.caption_speech(cues)]
        assert sentences[0] == f"a {colour} light is shining"
        assert [text.before for text in told] == ["", *sentences[:-1]]
        assert {len(text.phrases) for text in told} == {1}


def test_a_video_without_a_transcript_is_transcribed(alone, tmp_path, monkeypatch):
    cues, loaded = [Event(0, 4, "the red is glowing."), Event(4, 9, "the blue is glowing.")], []
    monkeypatch.setattr(Transcriber, "events", lambda *_, **__: cues)
    monkeypatch.setattr(
        Transcriber, "load", lambda *args: loaded.append(args) or object.__new__(Transcriber)
    )
    video = write_sound(tmp_path / "a.mkv", babble(10), "flac", pictures=np.arange(0, 10, 0.5))
    captioner = Captioner.load(alone, config=TALKATIVE | {"speech.language": "en"})
    without = captioner.caption(video, speech="none")
    assert captioner.caption(video, speech=cues) != without
    assert not loaded
    assert captioner.caption(video) == captioner.caption(video, speech=cues)
    assert loaded == [("openai/whisper-small", "en")]


class Unseekable:
    def __init__(self, path):
        self.read = io.BytesIO(path.read_bytes()).read


def test_a_live_source_is_transcribed_while_it_is_captioned(alone, tmp_path, monkeypatch):
    monkeypatch.setattr(Transcriber, "load", lambda *_: Transcriber(Scripted()))
    talk = {start: babble(2) for start in (1, 7, 12, 40, 47)}  # no packets come from 14 to 40 s
    path = write_sound(tmp_path / "a.mkv", talk, "flac", pictures=np.arange(0, 59, 0.5))
    captioner, waits, live = Captioner.load(alone, config=TALKATIVE), [], []
    with Video(Unseekable(path)) as video:
        for event in captioner.stream(video):
            live.append(event)
            waits.append(video.position - event.end)
    cues = Transcriber(Scripted()).transcribe(path)
    assert len(cues) == len(talk)
    assert timed(live) == timed(captioner.caption(Unseekable(path), speech=cues))
    assert timed(live) != timed(captioner.caption(Unseekable(path), speech="none"))
    assert max(waits) <= captioner.model.settings.spans.delay_seconds + MOST_WAIT_SECONDS + 1
    assert timed(live, 40) == timed(captioner.caption_speech(cues, 58), 40)


@pytest.mark.slow
def test_every_way_to_caption_three_inputs_gives_the_same_events(joined, data, tmp_path):
    (model, inputs), talkative = joined, flags(TALKATIVE)
    scored = ["--references", data / "val.json", "--predictions", tmp_path / "scored.json"]
    assert aiem("evaluate", model, *inputs, *scored, *talkative) == 0
    assert aiem("caption", model, *inputs[1:], "-o", tmp_path / "all.json", *talkative) == 0
    every = predicted(tmp_path / "all.json")
    for name, events in predicted(tmp_path / "scored.json").items():
        assert sorted(events) == sorted(every[name]) != []

    captioner, video = Captioner.load(model, config=TALKATIVE), data / "videos/val_0.mp4"
    given = {"speech": data / "speech/val_0.vtt", "features": data / "features/val_0.npy"}
    live = list(captioner.stream(video, **given))
    assert sorted(timed(live)) == sorted(every["val_0"])
    assert captioner.caption(video, **given | {"speech": "none"}) != live
    with pytest.raises(AiemError, match="needs --features"):
        captioner.caption(video)


def gathered(data, workdir, keys, speech):
    inputs = Inputs(str(data / "videos"), speech=speech and str(speech))
    dataset = Dataset(inputs, [str(data / "train.json")], [str(data / "val.json")])
    return gather(load_settings("small").override(keys), dataset, epath.Path(workdir))


def test_adding_or_changing_speech_encodes_no_video_again(
    data, towers, tmp_path, monkeypatch, caplog
):
    keys, speech = keys_of(towers), shutil.copytree(data / "speech", tmp_path / "speech")
    deaf = gathered(data, tmp_path / "run", keys, None)
    monkeypatch.delattr(visual_tokens, "every_image")
    with caplog.at_level(logging.INFO):
        first = gathered(data, tmp_path / "run", keys, speech)
    assert "2 of 11 videos have no transcript" in caplog.text
    (speech / "train_0.vtt").write_text(to_vtt([Event(3, 5, "red")]))
    second = gathered(data, tmp_path / "run", keys, speech)
    assert [k for k, v in first.fingerprint.items() if v != second.fingerprint[k]] == ["--speech"]

    def rows(data, name):
        return data.tokens.array(data.entries[name], "pooled")

    width = first.reads.speech_width
    np.testing.assert_array_equal(rows(second, "train_0")[:, :-width], rows(deaf, "train_0"))
    assert rows(second, "train_0")[:, -width:].any(1).argmax() == 9  # the frame at 5 s
    assert not rows(second, "train_7")[:, -width:].any()


def test_inputs_that_do_not_fit_are_refused(data, towers, tmp_path, capsys):
    speech = shutil.copytree(data / "speech", tmp_path / "speech")
    (speech / "train_1.vtt").write_text(to_vtt([Event(3000, 5000, "red")]))
    for inputs, cause in [
        (["--speech", speech], "train_1.vtt runs to 5000 s"),
        (["--speech", "whisper"], "needs --videos"),
        (["--speech", tmp_path / "absent"], "absent"),
    ]:
        assert train(data, "refused", keys_of(towers), *inputs)
        assert cause in capsys.readouterr().err
    with pytest.raises(AiemError, match="need a model that scores spans"):
        dataset = Dataset(Inputs(speech=str(speech)), [str(data / "train.json")])
        gather(load_settings("aiem_small"), dataset, epath.Path(tmp_path / "run"))


@pytest.mark.slow
def test_from_videos_with_sound_through_whisper_to_captions(tmp_path, towers, monkeypatch):
    """All pictures are the same and all orders occur, so only the sound tells what happens."""
    steps = {
        "cut the onion": "Please close the window.",
        "boil the water": "This is the first question.",
    }
    sounds, (one, other) = {step: said(text) for step, text in steps.items()}, steps
    orders = {"train": [(one, other), (other, one), (one, one), (other, other)]}
    orders["val"] = [(other, one), (one, other)]
    (tmp_path / "videos").mkdir()
    for split, own in orders.items():
        videos = {}
        for number, order in enumerate(own):
            starts = np.array([1, 6.5]) + number / 4 + (split == "val") / 2
            path = tmp_path / "videos" / f"{split}_{number}.mkv"
            parts = {start: sounds[step] for start, step in zip(starts, order, strict=True)}
            write_sound(path, parts, "flac", pictures=np.arange(0, 12, 0.5))
            spans = [[start, start + len(part) / RATE + 1] for start, part in parts.items()]
            videos[path.stem] = {"duration": 12, "timestamps": spans, "sentences": order}
        (tmp_path / f"{split}.json").write_text(json.dumps(videos))
    keys = keys_of(towers) | {"train.steps": 300, "spans.width": 16, "speech.language": "en"}
    inputs = ["--videos", tmp_path / "videos", "--speech", f"whisper:{REAL}"]
    assert train(tmp_path, "run", keys, *inputs) == 0

    events = Captioner.load(tmp_path / "run/model").caption(path)
    assert [event.sentence for event in events] == list(order)
    np.testing.assert_allclose([[event.start, event.end] for event in events], spans, atol=1.5)
    monkeypatch.delattr(Transcriber, "load")  # the store has the transcripts
    assert train(tmp_path, "run", keys, *inputs) == 0
