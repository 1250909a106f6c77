"""seqio tasks and their mixture: from records to each segment's time-token targets.

seqio's own shuffling and sampling are sequential, so a resumed run would have to read its way back.
Here both go by position (`order`).
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from aiem_jax.data.order import Order, Positions, random_at
from aiem_jax.data.tensorflow_setup import seqio, tf
from aiem_jax.events import Event
from aiem_jax.platform import files
from aiem_jax.systems.aiem.batch import Example
from aiem_jax.systems.aiem.examples import Examples
from aiem_jax.text.tokens import Packed
from aiem_jax.text.vocabulary import Vocabulary

Records = Sequence[dict[str, Any]]

# The fields of `Packed`, by seqio's names. The first two are the task's output features.
TARGET_FIELDS = ("decoder_inputs", "targets", "targets_segment_ids", "targets_positions")
OTHER_FIELDS = ("id", "images", "retrieves")


class SeqioVocabulary(seqio.Vocabulary):
    """Time tokens count in the base size: as seqio's extra ids they would decode to <unk>."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    @property
    def eos_id(self) -> int:
        return self.vocabulary.ids.eos

    @property
    def unk_id(self) -> None:
        return None

    @property
    def _base_vocab_size(self) -> int:
        return self.vocabulary.ids.size

    def _encode(self, text: str) -> list[int]:
        return self.vocabulary.encode(text)

    def _decode(self, ids: Sequence[int]) -> str:
        return self.vocabulary.spell(ids)

    def _encode_tf(self, text: tf.Tensor) -> tf.Tensor:
        return tf.numpy_function(
            lambda raw: np.array(self._encode(raw.decode()), np.int32), [text], tf.int32
        )

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.numpy_function(lambda row: self._decode(row.tolist()), [ids], tf.string)


class IndexedSource(seqio.DataSource):
    """The records at those of a host's positions that fall to one source."""

    def __init__(self, records: Records, source: int, order: Order, positions: Positions) -> None:
        super().__init__(
            ["train"], {"train": len(records)}, False, performs_internal_shuffling=True
        )
        self.records, self.source, self.order, self.positions = records, source, order, positions

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return False

    def list_shards(self, split: str) -> list[str]:
        return [split]

    def get_dataset(self, *_: Any, **__: Any) -> tf.data.Dataset:
        def generate() -> Iterator[dict[str, Any]]:
            for position in self.positions:
                source, index = self.order.locate(position)
                if source == self.source:
                    yield {**self.records[index], "position": position}

        signature = {
            "position": tf.TensorSpec((), tf.int64),
            "id": tf.TensorSpec((), tf.string),
            "duration": tf.TensorSpec((), tf.float64),
            "spans": tf.TensorSpec((None, 2), tf.float64),
            "sentences": tf.TensorSpec((None,), tf.string),
        }
        return tf.data.Dataset.from_generator(generate, output_signature=signature)


def _to_targets(examples: Examples, length: int) -> Any:
    def make(position: int, duration: float, spans: np.ndarray, sentences: np.ndarray) -> Any:
        events = [
            Event(start, end, s.decode())
            for (start, end), s in zip(spans.tolist(), sentences, strict=True)
        ]
        random = random_at(examples.settings.seed, int(position))
        example = examples.make(events, float(duration), length, random)
        return np.stack(example.targets), example.images, example.retrieves

    @seqio.map_over_dataset
    def to_targets(record: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        inputs = [record[name] for name in ("position", "duration", "spans", "sentences")]
        targets, images, retrieves = tf.numpy_function(make, inputs, [tf.int32, tf.int32, tf.bool])
        fields = tf.unstack(tf.ensure_shape(targets, (len(TARGET_FIELDS), length)))
        return dict(
            zip(
                TARGET_FIELDS + OTHER_FIELDS,
                [*fields, record["id"], images, retrieves],
                strict=True,
            )
        )

    return to_targets


def register(
    sources: Sequence[Records], examples: Examples, length: int, positions: Positions
) -> seqio.Mixture:
    """Registers a task for each training file, and their mixture."""
    settings = examples.settings
    repeats = settings.data.repeats or [1] * len(sources)
    order = Order([len(records) for records in sources], repeats, settings.seed)
    name = f"aiem_{files.digest(settings.flat(), repr(positions))}"
    feature = seqio.Feature(SeqioVocabulary(examples.vocabulary), add_eos=False)
    rates = []
    for source, records in enumerate(sources):
        task = f"{name}_{source:04d}"  # a mixture sorts its tasks by name
        seqio.TaskRegistry.remove(task)
        seqio.TaskRegistry.add(
            task,
            IndexedSource(records, source, order, positions),
            dict.fromkeys(TARGET_FIELDS[:2], feature),
            [_to_targets(examples, length)],
            shuffle_buffer_size=None,
        )
        rates.append((task, float(len(records) * repeats[source])))

    # Made out here, since `choose_from_datasets` does not keep a generator alive.
    choices = tf.data.Dataset.from_generator(
        lambda: (order.locate(position)[0] for position in positions),
        output_signature=tf.TensorSpec((), tf.int64),
    )

    def by_position(datasets: Sequence[tf.data.Dataset], *_: Any) -> tf.data.Dataset:
        return tf.data.Dataset.choose_from_datasets(datasets, choices)

    seqio.MixtureRegistry.remove(name)
    return seqio.MixtureRegistry.add(name, rates, sample_fn=by_position)


def read(mixture: seqio.Mixture) -> Iterator[tuple[str, Example]]:
    """Each example with its video's id."""
    dataset = mixture.get_dataset(
        shuffle=False,
        num_epochs=1,
        passthrough_features=TARGET_FIELDS[2:] + OTHER_FIELDS,
        try_in_mem_cache=False,
    )
    for row in dataset.as_numpy_iterator():
        targets = Packed(*(row[field] for field in TARGET_FIELDS))
        yield row["id"].decode(), Example(row["images"], targets, bool(row["retrieves"]))
