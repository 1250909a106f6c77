"""Retrieval as it is fitted to a corpus, made once and kept in the store."""

import dataclasses
import hashlib
import logging

import jax
import numpy as np
from etils import epath

from aiem_jax.data import checksums
from aiem_jax.errors import AiemError
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files, hosts
from aiem_jax.systems.spans import frames
from aiem_jax.systems.spans.assets import Retrieval
from aiem_jax.systems.spans.retrieval import Tuning
from aiem_jax.systems.spans.retrieval_fit import Corpus

VERSION = 1  # of the way that retrieval is fitted
SAMPLED_SENTENCES = 10_000  # that the topics' basis is fitted on

# Also each event's retrieved meaning [events, E], by a map that never saw its video.
Fitted = tuple[Retrieval, np.ndarray]
log = logging.getLogger(__name__)


def fit(
    corpus: Corpus, tuning: Tuning, table: PhraseTable, quotes: bool, basis: np.ndarray | None
) -> Fitted:
    """Weights that go on training keep their topics' `basis`."""
    folds = [corpus.fit(tuning, fold) for fold in range(corpus.folds + 1)]
    whole = folds[-1]
    if basis is None:
        centred = corpus.sentences[:SAMPLED_SENTENCES] - whole.map.text_centre
        basis = frames.half_whitened(*frames.main_directions(centred, frames.TOPIC_WIDTH))
    topics = corpus.topics(folds, tuning, basis)
    retrieval = Retrieval(table, quotes, tuning, whole.map, whole.order, topics, basis)
    return retrieval, corpus.held_out_meanings(folds, tuning)


def tuned(
    corpus: Corpus, table: PhraseTable, quotes: bool, basis: np.ndarray | None, store: epath.Path
) -> Fitted:
    """`fit`, with the tuning that cross-validation finds. All hosts must call it."""
    inputs = [*vars(corpus).values(), basis]
    folder = store / "retrieval" / hosts.from_first(lambda: _digest(inputs))
    note = folder / "fit.json"
    found: Fitted | None = None

    def read() -> Fitted | None:
        """None if it is absent or damaged."""
        noted, arrays = checksums.read_note(note), {}
        for name in noted["arrays"] if noted else ():
            if (array := checksums.load_array(folder / f"{name}.npy")) is None:
                return None
            arrays[name] = array.copy("K")
        return noted and (Retrieval.of(table, quotes, noted["tuning"], arrays), arrays["meanings"])

    def make() -> None:
        nonlocal found
        if (found := read()) is None:
            log.info("Fitting retrieval")
            retrieval, meanings = fit(corpus, corpus.tuned(), table, quotes, basis)
            arrays = retrieval.arrays() | {"meanings": meanings}
            for name, array in arrays.items():
                checksums.save_array(folder / f"{name}.npy", array)
            tuning = dataclasses.asdict(retrieval.tuning)
            checksums.write_note(note, {"tuning": tuning, "arrays": sorted(arrays)})

    hosts.on_first(make)
    if (found := found or read()) is None:
        raise AiemError(f"{folder} was damaged during the run. The same command makes it again")
    return found


def _digest(inputs: object) -> str:
    hashed = hashlib.sha256()
    for array in map(np.asarray, jax.tree.leaves(inputs)):
        hashed.update(repr(array.shape).encode() + array.tobytes())
    return files.digest(VERSION, hashed.hexdigest())
