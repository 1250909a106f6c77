"""The TFDS builder: one record for each annotated training video, readable by index."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

import jax
import numpy as np
from etils import epath

from aiem_jax.data.splits import Item
from aiem_jax.data.tensorflow_setup import tfds
from aiem_jax.platform import files, hosts


class TimedCaptions(tfds.core.GeneratorBasedBuilder):
    """Events of the videos of one annotation file, whatever its format was."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, items: Sequence[Item], folder: epath.Path) -> None:
        self.items = items
        super().__init__(data_dir=os.fspath(folder), file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "id": tfds.features.Text(),
            "duration": tfds.features.Tensor(shape=(), dtype=np.float64, encoding="bytes"),
            "spans": tfds.features.Tensor(shape=(None, 2), dtype=np.float64, encoding="bytes"),
            "sentences": tfds.features.Sequence(tfds.features.Text()),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="Timed sentences of videos, in seconds.",
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _split_generators(self, _: tfds.download.DownloadManager) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, item in enumerate(self.items):
            yield index, _record(item)


def _record(item: Item) -> dict[str, Any]:
    return {
        "id": item.id,
        "duration": item.entry.duration,
        "spans": np.array([(event.start, event.end) for event in item.events], "f8").reshape(-1, 2),
        "sentences": [event.sentence for event in item.events],
    }


def stored_records(items: Sequence[Item], store: epath.Path) -> Sequence[dict[str, Any]]:
    """The items' records, from a data set that is named by its content and written once."""
    own_copy = files.is_remote(store)  # records are small, and are read at random
    root = files.cache_folder() / f"process-{jax.process_index()}" if own_copy else store
    folder = root / "records" / files.digest([item.annotation_digest for item in items])

    def write() -> None:
        if not folder.exists():
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            with files.replacing(folder) as scratch, redirect_stdout(io.StringIO()):  # TFDS prints
                TimedCaptions(items, scratch).download_and_prepare(download_config=config)

    if own_copy:
        write()
    else:
        hosts.on_first(write)
    return TimedCaptions(items, folder).as_data_source("train")
