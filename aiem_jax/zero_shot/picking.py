"""Words a span with the nearest phrase of the user's list."""

import logging
from collections.abc import Sequence

import jax
import numpy as np
from scipy.special import expit

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.towers import unit
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.phrases.retrieval import compiled_top_k
from aiem_jax.phrases.table import PhraseTable, read_list
from aiem_jax.platform import files
from aiem_jax.zero_shot.looks import Look
from aiem_jax.zero_shot.matching import MODEL, Matcher
from aiem_jax.zero_shot.spans import Span

log = logging.getLogger(__name__)

MOST_PHRASES = 100_000
SHOWN_PHRASES = 5
# "None of these": these compete with the phrases, and nothing is said where one of them wins.
NOTHING = ("a blurry image", "a black screen", "a blank white screen", "static noise")
EVERYDAY = (
    *("a person stands in a room", "a person walks across a room", "a person sits on a chair"),
    *("a person sits on a bed", "a person lies on a bed", "a person bends down"),
    *("a person crouches", "a person picks something up", "a person works at a desk"),
    *("a person talks", "a person cooks", "a person eats", "a person cleans"),
    *("a person does sports", "a person plays music", "a person works with tools"),
    *("people walk by", "a crowd of people", "cars on a street", "an animal"),
    *("an empty room", "an empty street", "a landscape", "text on a screen"),
)
SAME_MEANING = 0.85  # a cosine; an everyday phrase so near to one of the user's does not compete
EVEN_LOGIT, LOGIT_SPREAD = -8.0, 2.0  # SigLIP's logit at a score of 0.5, and the score's slope


class Picker:
    def __init__(self, matcher: Matcher, phrases: files.PathLike) -> None:
        """`phrases` is a text file with one a line, or a table that SigLIP embedded."""
        if files.absolute(phrases).is_dir():
            table = PhraseTable.load(phrases)
            table.require_embedder(MODEL, pretrained.identity(MODEL))
            texts = table.texts
            own = table.embeddings
        else:
            texts = read_list(phrases)
            if len(texts) > MOST_PHRASES:
                raise AiemError(f"{phrases} has more than the limit of {MOST_PHRASES:,} phrases")
            own = _stored_embeddings(matcher, texts)
        nothing, everyday = np.split(
            _stored_embeddings(matcher, NOTHING + EVERYDAY), [len(NOTHING)]
        )
        unlisted = (everyday @ own.T).max(1) < SAME_MEANING
        embeddings = np.concatenate([own, nothing, everyday[unlisted]])
        self.matcher, self.phrases, self.embeddings = matcher, texts, jax.device_put(embeddings)

    def embed(self, look: Look) -> np.ndarray:
        return self.matcher.embed_picture(look.picture)

    def __call__(self, span: Span | None) -> Event | None:
        """None for a gap, and where none of the phrases fits."""
        if span is None:
            return None
        if (seen := span.embeddings) is None:
            seen = self.matcher.embed_picture(span.pictures(1)[0])[None]
        # An everyday span may end in something else, as a walk ends in a fall.
        return self._event(span, unit(seen.sum(0))) or self._event(span, seen[-1])

    def _event(self, span: Span, embedding: np.ndarray) -> Event | None:
        cosines, rows = jax.device_get(compiled_top_k(embedding, self.embeddings, SHOWN_PHRASES))
        if rows[0] >= len(self.phrases):
            return None
        names = tuple(self.phrases[row] for row in rows if row < len(self.phrases))
        score = expit((self.matcher.logits(cosines)[0] - EVEN_LOGIT) / LOGIT_SPREAD)
        return Event(span.start, span.end, names[0], float(score), names)


def _stored_embeddings(matcher: Matcher, texts: Sequence[str]) -> np.ndarray:
    folder = files.cache_folder() / "zero_shot" / files.digest(pretrained.identity(MODEL), texts)
    try:
        return PhraseTable.load(folder).embeddings
    except (AiemError, OSError):  # absent or damaged
        log.info("Embedding the phrases. Later runs read them from %s", folder)
    table = PhraseTable.embed([Phrase(text, 1, None) for text in texts], matcher.text)
    try:
        files.remove(folder)
        table.save(folder)
    except (AiemError, OSError) as error:
        log.warning("The embeddings could not be stored: %s", error)
    return table.embeddings
