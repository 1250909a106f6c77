"""Words a span with the nearest phrase of the user's list."""

import logging
from collections.abc import Sequence

import jax
import numpy as np
from scipy.special import expit

from aiem_jax.backbones import pretrained
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.phrases.retrieval import top_k
from aiem_jax.phrases.table import PhraseTable, read_list
from aiem_jax.platform import files
from aiem_jax.zero_shot.matching import MODEL, Matcher
from aiem_jax.zero_shot.spans import Span

log = logging.getLogger(__name__)

MOST_PHRASES = 100_000
SHOWN_PHRASES = 5
# These compete with the phrases, and nothing is said where one of them wins.
NOTHING = ("a blurry image", "a black screen", "a blank white screen", "static noise")
EVEN_LOGIT, LOGIT_SPREAD = -8.0, 2.0  # SigLIP's logit at a score of 0.5, and the score's slope

_top_k = jax.jit(top_k, static_argnums=2)


class Picker:
    def __init__(self, matcher: Matcher, phrases: files.PathLike) -> None:
        """`phrases` is a text file with one a line, or a table that SigLIP embedded."""
        if files.absolute(phrases).is_dir():
            table = PhraseTable.load(phrases)
            table.require_embedder(MODEL, pretrained.identity(MODEL))
            texts = table.texts
            embeddings = np.concatenate([table.embeddings, _stored_embeddings(matcher, NOTHING)])
        else:
            texts = read_list(phrases)
            if len(texts) > MOST_PHRASES:
                raise AiemError(f"{phrases} has more than the limit of {MOST_PHRASES:,} phrases")
            embeddings = _stored_embeddings(matcher, [*texts, *NOTHING])
        self.matcher, self.phrases, self.embeddings = matcher, texts, jax.device_put(embeddings)

    def __call__(self, span: Span) -> list[Event]:
        cosines, rows = jax.device_get(_top_k(span.embedding, self.embeddings, SHOWN_PHRASES))
        if rows[0] >= len(self.phrases):
            return []
        names = tuple(self.phrases[row] for row in rows if row < len(self.phrases))
        score = expit((self.matcher.logits(cosines)[0] - EVEN_LOGIT) / LOGIT_SPREAD)
        return [Event(span.start, span.end, names[0], float(score), names)]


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
