"""seqio tasks and mixtures of dense captions. They shuffle and mix by training's own `Order`.

An example holds one annotator's events for one video, in these fields:

- `id`, `annotator` and `duration` are the video, the annotator's number and the length in seconds.
- `spans` holds the events' times as `[events, 2]`, and `sentences` holds their text.
- `targets` holds token ids in the form `(start end words)* EOS`, and `segments` holds each token's
  segment.
- `pooled` and `tokens` are the encoded images, as float16 `[images, E]` and `[images, patches, D]`.
  `tokens` is empty unless `vision.tokens` is `patches`.

The vocabulary decodes `targets` as `<eos> <3> <7> cut the onion <eos>`, and escapes words as HTML
does. A task without videos or features needs annotated durations, which ViTT lacks.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from aiem_jax.data.order import Order
from aiem_jax.data.tasks import task_records
from aiem_jax.data.tasks.builders import Record
from aiem_jax.data.tasks.seqio_source import VideoSource
from aiem_jax.data.tasks.seqio_targets import Vid2Seq, scores
from aiem_jax.data.tasks.seqio_vocabulary import SeqioVocabulary
from aiem_jax.data.tasks.task_records import MADE, Preprocessor
from aiem_jax.data.tasks.tensorflow_setup import seqio, tf
from aiem_jax.events import Event

FIELDS = ("id", "annotator", "duration", "spans", "sentences", *MADE)
Lengths = Mapping[str, int] | None


class VideoTask(seqio.Task):
    def __init__(
        self,
        name: str,
        source: VideoSource,
        vocabulary: SeqioVocabulary,
        preprocessors: Sequence[Preprocessor] = (),
    ) -> None:
        self.vid2seq = Vid2Seq(source.settings, vocabulary)
        super().__init__(
            name,
            source,
            {"targets": seqio.Feature(vocabulary, add_eos=False)},
            [*preprocessors, self.vid2seq, source.add_pictures],
            self.vid2seq.postprocess,
            [scores],
            shuffle_buffer_size=None,  # whole splits are shuffled, before pictures are added
        )

    def replace(self, **changes: Any) -> "VideoTask":
        """As `seqio.Task.replace`, whose plain task would repeat one order in every epoch."""
        derived = super().replace(**changes)
        derived.__class__, derived.vid2seq = type(self), self.vid2seq
        return derived

    def get_dataset(
        self,
        sequence_length: Lengths = None,
        split: str = "train",
        use_cached: bool = False,
        shuffle: bool = True,
        shuffle_buffer_size: int | None = None,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        num_epochs: int | None = 1,
        trim_output_features: bool = True,
        try_in_mem_cache: bool = False,
    ) -> tf.data.Dataset:
        """Shuffled, it has the order of a run with this `seed`. Its config's is the default."""
        if shuffle and (records := _fixed_records(self, split)):
            own = _shard(records, shard_info)
            order = Order([len(own)], [1], self.source.settings().seed if seed is None else seed)
            count = None if num_epochs is None and own else len(own) * (num_epochs or 0)
            return _examples(
                self,
                split,
                lambda: (own[index] for _, index in itertools.islice(order, count)),
                sequence_length,
                order.seed,
                trim_output_features,
            )
        # seqio would cache a small split after its shuffle, and every epoch would have one order.
        options = shuffle, shuffle_buffer_size, seed, shard_info, num_epochs, trim_output_features
        return super().get_dataset(sequence_length, split, use_cached, *options, False)

    def targets(self, events: Iterable[Event], duration: float) -> list[int]:
        """The ids that spell these events, such as a captioner's for `seqio.Evaluator`."""
        return [token for target in self.vid2seq.by_segment(events, duration) for token in target]


class VideoMixture(seqio.Mixture):
    def __init__(self, name: str, rates: Mapping[str, float] | Sequence[str]) -> None:
        tasks = list(rates.items()) if isinstance(rates, Mapping) else list(rates)
        super().__init__(name, tasks, task_records.by_size)

    def get_dataset(
        self,
        sequence_length: Lengths = None,
        split: str = "train",
        use_cached: bool = False,
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        num_epochs: int | None = None,
        **options: Any,
    ) -> tf.data.Dataset:
        """Shuffled and endless, as it is by default, it has the order of a run with this `seed`."""
        fields = options.setdefault("passthrough_features", FIELDS)  # else only "targets" is kept
        tasks = [task for task in self.tasks if split in task.splits and self.get_rate(task) > 0]
        records = [_fixed_records(task, split) for task in tasks if shuffle and num_epochs is None]
        shards = [_shard(own, shard_info) for own in records]
        if not (shards and all(shards)):
            given = sequence_length, split, use_cached, shuffle, seed, shard_info, num_epochs
            return super().get_dataset(*given, **options)
        self._check_compatible_features()
        repeats = task_records.repeats(self, dict(zip(tasks, map(len, records), strict=True)))
        seed = tasks[0].source.settings().seed if seed is None else seed
        order = Order([len(own) for own in shards], repeats, seed)
        kept, trims = {*self.output_features, *(fields or ())}, options.get("trim_output_features")

        def examples(number: int) -> tf.data.Dataset:
            def own() -> Iterator[Record]:
                return (shards[number][index] for source, index in order if source == number)

            made = _examples(tasks[number], split, own, sequence_length, seed, trims is not False)
            return made.map(lambda example: {k: v for k, v in example.items() if k in kept})

        turns = tf.data.Dataset.from_generator(
            lambda: (source for source, _ in order), output_signature=tf.TensorSpec((), tf.int64)
        )
        return tf.data.Dataset.choose_from_datasets([*map(examples, range(len(tasks)))], turns)


class PassThrough(seqio.PassThroughFeatureConverter):
    """Has `seqio.Evaluator` hand whole examples to a model. seqio's own lacks what it asks for."""

    TASK_FEATURES: ClassVar = {"targets": seqio.FeatureConverter.FeatureSpec(tf.int32)}
    pack = False


def _fixed_records(task: seqio.Task, split: str) -> list[Record]:
    """None where training could not have them either. seqio then does the shuffling."""
    if not isinstance(task.source, VideoSource):
        return []
    return task_records.fixed(task, task.source.get_dataset(split, shuffle=False)) or []


def _shard(records: list[Record], shard: seqio.ShardInfo | None) -> list[Record]:
    return records[shard.index :: shard.num_shards] if shard else records


def _examples(
    task: seqio.Task,
    split: str,
    records: Callable[[], Iterator[Record]],
    sequence_length: Lengths,
    seed: int,
    trims: bool,
) -> tf.data.Dataset:
    """Takes preprocessed records through the rest of their task."""
    spec = task_records.preprocessed(task, task.source.records(split)).element_spec
    dataset = tf.data.Dataset.from_generator(records, output_signature=spec)
    source = seqio.FunctionDataSource(lambda split, shuffle_files, seed=None: dataset, [split])
    rest = seqio.Task(task.name, source, task.output_features, task_records.steps(task)[1])
    return rest.get_dataset(
        sequence_length, split, shuffle=False, seed=seed, trim_output_features=trims
    )
