"""A seqio source of TFDS records, joined with the videos or feature files that they name."""

import functools
import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from etils import epath

from aiem_jax.data.joined import store_for
from aiem_jax.data.prepare import inspect_videos
from aiem_jax.data.splits import AnnotationFile, Inputs, durations, report_left_out
from aiem_jax.data.store.token_store import Entry, TokenStore
from aiem_jax.data.tasks.builders import Benchmark, Record, Sets, TimedSentences, sets_of
from aiem_jax.data.tasks.tensorflow_setup import seqio, tf, tfds
from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform import files
from aiem_jax.settings import Settings


class VideoSource(seqio.DataSource):
    """Nothing is read or prepared before its first use, so registering a task costs nothing."""

    def __init__(
        self,
        name: str,
        builder: Callable[[], TimedSentences],
        splits: Sequence[str],
        settings: Callable[[], Settings],
        inputs: Inputs | None = None,
        tokenizer: epath.Path | None = None,
    ) -> None:
        """`tokenizer` is a file that takes the place of the one that the settings imply."""
        super().__init__(splits, caching_permitted=False, performs_internal_shuffling=True)
        self.name, self._builder, self.settings, self._inputs = name, builder, settings, inputs
        self.tokenizer = tokenizer
        self._durations: dict[str, dict[str, float]] = {}  # of each split's usable videos
        self._stored: dict[str, tuple[TokenStore, Entry]] = {}  # by id

    @functools.cached_property
    def builder(self) -> TimedSentences:
        builder = self._builder()
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        tfds.disable_progress_bar()
        with redirect_stdout(io.StringIO()):  # TFDS prints
            builder.download_and_prepare(download_config=config)
        return builder

    @property
    def inputs(self) -> Inputs | None:
        """Where the pictures are."""
        if self._inputs is None and isinstance(self.builder, Benchmark):
            if (folder := self.builder.folder / "videos").is_dir():
                return Inputs(videos=str(folder))
            if (folder := self.builder.folder / "features").is_dir():
                return Inputs(features=[str(folder)])
        return self._inputs

    def records(self, split: str) -> tf.data.Dataset:
        """As they were annotated. No picture is looked at."""
        if split not in self.splits:
            raise AiemError(f"{self.name} has no split {split}, only {', '.join(self.splits)}")
        return self.builder.as_dataset(split, read_config=tfds.ReadConfig(try_autocache=False))

    def sets(self, split: str) -> Sets:
        return sets_of(self.records(split).as_numpy_iterator())

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> list[str]:
        return [split]

    def num_input_examples(self, split: str) -> int:
        return self.builder.info.splits[split].num_examples

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **_: Any,
    ) -> tf.data.Dataset:
        """The records of the videos that can be read, with those videos' own durations."""
        if split not in self._durations:
            self._durations[split] = self._prepare(split)
        dataset = self.timed(split, self._durations[split])
        if shard_info:
            dataset = dataset.shard(shard_info.num_shards, shard_info.index)
        return dataset.shuffle(self.num_input_examples(split), seed) if shuffle else dataset

    def timed(self, split: str, durations: Mapping[str, float]) -> tf.data.Dataset:
        """The records of just these videos, with these durations."""
        pairs = list(durations), np.array(list(durations.values()), np.float64)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(*pairs), 0.0)
        dataset = self.records(split).map(lambda r: {**r, "duration": table.lookup(r["id"])})
        return dataset.filter(lambda record: record["duration"] > 0)

    def readable(
        self, split: str, inputs: Inputs, settings: Settings, encodes: bool = False
    ) -> dict[str, Entry]:
        """A split's videos. The others are named in the log. All hosts must call this."""
        annotations = [self._file(split)]
        if inputs.features and split != self.splits[0]:  # so that all splits' arrays are read alike
            annotations.append(self._file(self.splits[0]))
        root = files.absolute(settings.data.store or files.cache_folder() / "store")
        tokens = store_for(root, settings, inputs)
        entries, problems, _ = inspect_videos(annotations, inputs, tokens)
        if encodes:
            problems |= tokens.fill(entries)
            self._stored |= {name: (tokens, entry) for name, entry in entries.items()}
        own = annotations[0].ids
        report_left_out({name: problems[name] for name in own if name in problems}, len(own))
        return {name: entries[name] for name in own if name not in problems}

    def _file(self, split: str) -> AnnotationFile:
        return AnnotationFile(f"{self.name} ({split})", self.sets(split))

    def _prepare(self, split: str) -> dict[str, float]:
        if inputs := self.inputs:
            entries = self.readable(split, inputs, self.settings(), encodes=True)
            return {name: entry.duration for name, entry in entries.items()}
        annotated = durations([self._file(split)])
        if unknown := [name for name, duration in annotated.items() if not duration]:
            raise AiemError(
                f"{self.name} needs its videos, since it annotates no duration for "
                + some_of(unknown)
            )
        return {name: duration for name, duration in annotated.items() if duration}

    def add_pictures(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        """The preprocessor that adds "pooled" and "tokens". Either may be empty."""

        def read(name: bytes) -> tuple[np.ndarray, np.ndarray]:
            pooled, tokens = np.zeros((0, 0), np.float16), None
            if self._stored:
                store, entry = self._stored[name.decode()]
                pooled, tokens = store.visual_tokens(entry)
            return pooled, np.zeros((0, 0, 0), np.float16) if tokens is None else tokens

        def add(record: Record) -> Record:
            pooled, tokens = tf.numpy_function(read, [record["id"]], [tf.float16, tf.float16])
            return {
                **record,
                "pooled": tf.ensure_shape(pooled, [None] * 2),
                "tokens": tf.ensure_shape(tokens, [None] * 3),
            }

        return dataset.map(add)
