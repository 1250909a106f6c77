from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from aiem_jax.errors import AiemError
from aiem_jax.media.video import StalledError, Video
from aiem_jax.phrases.corpus import Phrase, merge_key
from aiem_jax.phrases.table import PhraseTable, read_list
from aiem_jax.systems.zero_shot import model as zero_shot
from aiem_jax.systems.zero_shot.model import BUILT_IN_LIST, ZeroShot

COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


class ColorText:
    name = "colors"

    def __init__(self):
        self.identity, self.calls = "weights-1", 0

    def embed(self, texts):
        self.calls += 1
        return np.array([COLORS.get(text, (0, 0, 0)) for text in texts]) / 255


@pytest.fixture
def phrases(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "list.txt").write_text("red\ngreen\n")
    return tmp_path / "list.txt"


@pytest.fixture
def text(monkeypatch):
    """Puts towers that know three colors in SigLIP's place."""
    tower = ColorText()
    vision = SimpleNamespace(spec=SimpleNamespace(image_size=28), embed=lambda x: x[:, 0, 0] / 255)
    monkeypatch.setattr(zero_shot.TextEncoder, "load", lambda _: tower)
    monkeypatch.setattr(zero_shot, "load_vit", lambda *_: ())
    monkeypatch.setattr(zero_shot, "VisionEncoder", lambda _: vision)
    monkeypatch.setattr(zero_shot.pretrained, "identity", lambda _: tower.identity)
    monkeypatch.setattr(zero_shot, "siglip_logit", lambda _: (100, -20))
    return tower


def frames(*shots):
    """Eight frames a second, from pairs of a picture or a color, and its seconds."""
    pictures = [
        np.full((28, 28, 3), COLORS[shown], np.uint8) if isinstance(shown, str) else shown
        for shown, seconds in shots
        for _ in range(int(8 * seconds))
    ]
    return [(number / 8, picture) for number, picture in enumerate(pictures)]


def caption(model, *shots):
    with Video(frames(*shots)) as video:
        return [(event.start, event.end, event.sentence) for event in model.events(video)]


def test_listed_things_are_named_and_others_are_not(phrases, text):
    events = caption(ZeroShot.load(phrases), ("red", 2.5), ("blue", 2.25), ("green", 3))
    assert events == [(0, 2.5, "red"), (4.75, 7.75, "green")]


def test_embeddings_are_stored_by_phrases_and_weights(phrases, text):
    ZeroShot.load(phrases)
    ZeroShot.load(phrases)
    assert text.calls == 1
    next(phrases.parent.rglob("embeddings.npy")).write_bytes(b"damaged")
    ZeroShot.load(phrases)
    ZeroShot.load(phrases)
    assert text.calls == 2
    text.identity = "weights-2"
    ZeroShot.load(phrases)
    assert text.calls == 3
    phrases.write_text("blue")
    assert caption(ZeroShot.load(phrases), ("blue", 2)) == [(0, 2, "blue")]


def test_an_unwritable_cache_only_warns(phrases, text, caplog):
    (phrases.parent / "cache").write_text("a file")
    assert caption(ZeroShot.load(phrases), ("red", 1)) == [(0, 1, "red")]
    assert "could not be stored" in caplog.text


def test_a_table_needs_the_same_embedder(phrases, text, tmp_path):
    PhraseTable.embed([Phrase("blue", 1, None)], text).save(tmp_path / "table")
    assert caption(ZeroShot.load(tmp_path / "table"), ("blue", 2)) == [(0, 2, "blue")]
    text.identity = "weights-2"
    with pytest.raises(AiemError, match="embedded by colors"):
        ZeroShot.load(tmp_path / "table")


@pytest.mark.parametrize("error", [StalledError, KeyboardInterrupt])
def test_a_broken_stream_keeps_the_event_in_progress(phrases, text, error):
    def stop(position):
        if position == 3:
            raise error("stopped")

    with Video(frames(("red", 5))) as video:
        video.on_position = stop
        events = ZeroShot.load(phrases).events(video)
        assert next(events).end == 3
        with pytest.raises(error):
            next(events)


def test_the_built_in_list_has_no_repeats():
    assert len({merge_key(phrase) for phrase in read_list(BUILT_IN_LIST)}) == 1000


@pytest.mark.slow
def test_siglip_names_real_footage_and_passes_over_the_rest(phrases, shared):
    def still(action):
        with Video(min((shared / "data/clips/train").glob(f"*_{action}_*"))) as video:
            return next(video.frames([1.0], 224))

    archery = still("Archery")
    blurred = np.asarray(Image.fromarray(archery).filter(ImageFilter.GaussianBlur(15)))
    phrases.write_text("shooting a bow and arrow\na marching band\nslicing bread\n")
    pictures = [archery, blurred, still("BandMarching"), 0 * archery, still("ApplyLipstick")]
    assert caption(ZeroShot.load(phrases), *((picture, 2) for picture in pictures)) == [
        (0, 2, "shooting a bow and arrow"),
        (4, 6, "a marching band"),
    ]
