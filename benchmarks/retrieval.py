"""How often a model retrieves a phrase of the true sentence.

    .venv/bin/python benchmarks/retrieval.py run/model videos/ val.json run/store

It counts the segments that lie wholly inside one event. Tokens come from the run's store.
"""

import argparse

import jax
import numpy as np

from aiem_jax.data import splits
from aiem_jax.data.splits import AnnotationFile, Inputs
from aiem_jax.data.token_store import TokenStore
from aiem_jax.phrases.retrieval import NO_VIDEO, retrieve
from aiem_jax.phrases.rules import action_phrases
from aiem_jax.platform import files
from aiem_jax.systems.aiem.assets import Assets
from aiem_jax.systems.registry import load_assets


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model", "videos", "references", "store"):
        parser.add_argument(name)
    args = parser.parse_args()
    assets = Assets.of(load_assets(args.model))
    settings, index = assets.settings, jax.device_put(assets.phrase_index())
    if assets.table is None:
        parser.error("this model retrieves nothing")
    annotations = [AnnotationFile.read(args.references, "val")]
    durations = splits.durations(annotations)
    store = TokenStore(files.absolute(args.store), settings, from_features=False)
    entries, _ = store.inspect(Inputs(args.videos).find(list(durations)).files, durations)

    hits, images = [], settings.images_per_segment
    for name, entry in entries.items():
        pooled = store.array(entry, "pooled")
        whole = pooled[: len(pooled) // images * images].reshape(1, -1, images, pooled.shape[1])
        query = jax.device_put((whole, np.array([NO_VIDEO]), np.ones(1, bool)))
        found = retrieve(index, settings.retrieval, *query)
        seconds = settings.time.seconds_a_segment(entry.duration)
        for segment, row in enumerate(np.asarray(found.rows[0, :, 0])):
            hits += [
                assets.table.texts[row] in action_phrases(event.sentence)
                for event in annotations[0].sets[0][name].events
                if event.start <= segment * seconds and (segment + 1) * seconds <= event.end
            ]
    print(f"The top phrase is the sentence's in {np.mean(hits):.1%} of {len(hits)} segments")
    print(f"The table has {len(assets.table.phrases)} phrases")


if __name__ == "__main__":
    main()
