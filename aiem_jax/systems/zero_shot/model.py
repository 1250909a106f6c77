"""Captions with no training: SigLIP picks from a list of phrases, and writes no sentences."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.pretrained import load_vit
from aiem_jax.backbones.siglip import siglip_logit
from aiem_jax.backbones.towers import TextEncoder, VisionEncoder
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.phrases.table import PhraseTable, read_list
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.systems.zero_shot.joining import NOTHING, Joiner, Matcher
from aiem_jax.systems.zero_shot.looks import looks

log = logging.getLogger(__name__)

MODEL = "google/siglip-base-patch16-224"
BUILT_IN_LIST = Path(__file__).with_name("everyday_phrases.txt")
MOST_PHRASES = 100_000


class ZeroShot:
    def __init__(self, vision: VisionEncoder, matcher: Matcher) -> None:
        self.vision, self.matcher = vision, matcher

    @classmethod
    def load(
        cls,
        phrases: files.PathLike | None = None,
        retrieve: bool = True,
        settings: Settings | None = None,
    ) -> "ZeroShot":
        """`phrases` is a text file with one a line, or a table that SigLIP embedded."""
        settings = settings or Settings()
        if not retrieve:
            raise AiemError(
                "zero-shot does nothing but retrieve, so it cannot run without retrieval"
            )
        if unused := [key for key in settings.explicit if not key.startswith("compute.")]:
            raise AiemError(f"zero-shot takes only compute.* keys, and not {unused[0]}")
        if phrases is not None and files.absolute(phrases).is_dir():
            table = PhraseTable.load(phrases)
            table.require_embedder(MODEL, pretrained.identity(MODEL))
            texts = table.texts
            embeddings = np.concatenate([table.embeddings, _stored_embeddings(NOTHING)])
        else:
            texts = read_list(BUILT_IN_LIST if phrases is None else phrases)
            if len(texts) > MOST_PHRASES:
                raise AiemError(f"{phrases} has more than the limit of {MOST_PHRASES:,} phrases")
            embeddings = _stored_embeddings([*texts, *NOTHING])
        return cls(
            VisionEncoder(*load_vit(MODEL, None), settings.compute),
            Matcher(texts, embeddings, *siglip_logit(MODEL)),
        )

    def events(self, video: Video) -> Iterator[Event]:
        """Each event, at most two seconds of video after its end."""
        joiner = Joiner(self.matcher)
        try:
            for look in looks(video, self.vision.embed, self.vision.spec.image_size):
                yield from joiner.add(look)
        except (AiemError, KeyboardInterrupt):  # a stalled stream keeps the event in progress
            yield from joiner.finish(video.position)
            raise
        yield from joiner.finish(video.position if video.end is None else video.end)

    def caption_features(self, paths: object, duration: float | None) -> list[Event]:
        raise AiemError("only a model trained on feature files can read them")


def _stored_embeddings(texts: Sequence[str]) -> np.ndarray:
    folder = files.cache_folder() / "zero_shot" / files.digest(pretrained.identity(MODEL), texts)
    try:
        return PhraseTable.load(folder).embeddings
    except (AiemError, OSError):  # absent or damaged
        log.info("Embedding the phrases. Later runs read them from %s", folder)
    table = PhraseTable.embed([Phrase(text, 1, None) for text in texts], TextEncoder.load(MODEL))
    try:
        files.remove(folder)
        table.save(folder)
    except (AiemError, OSError) as error:
        log.warning("The embeddings could not be stored: %s", error)
    return table.embeddings
