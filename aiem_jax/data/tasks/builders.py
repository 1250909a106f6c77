"""TFDS builders of timed sentences. A record is one annotator's events of one video.

Pictures stay out of the records: they are many times larger, and depend on the model's settings.
"""

import collections
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from etils import epath

from aiem_jax.annotations import vitt
from aiem_jax.data.annotations import AnnotatedVideo, read_annotations
from aiem_jax.data.tasks.tensorflow_setup import tfds
from aiem_jax.errors import AiemError
from aiem_jax.events import Event, spans_of
from aiem_jax.platform import files

Record = Mapping[str, Any]
Sets = list[dict[str, AnnotatedVideo]]  # one for each annotator


def to_record(video: AnnotatedVideo, annotator: int) -> Record:
    return {
        "id": video.id,
        "annotator": annotator,
        "duration": video.duration or 0.0,
        "spans": spans_of(video.events),
        "sentences": [event.sentence for event in video.events],
    }


def events_of(record: Record) -> tuple[Event, ...]:
    """Of a record as NumPy arrays."""
    spans, sentences = np.reshape(record["spans"], (-1, 2)).tolist(), record["sentences"]
    return tuple(
        Event(start, end, text.decode())
        for (start, end), text in zip(spans, sentences, strict=True)
    )


def by_annotator(records: Iterable[Record]) -> list[dict[str, Record]]:
    """Each annotator's records by id. A video that comes again goes to the next annotator."""
    sets: dict[int, dict[str, Record]] = collections.defaultdict(dict)
    for record in records:
        name, annotator = record["id"].decode(), int(record.get("annotator", 0))
        while name in sets[annotator]:
            annotator += 1
        sets[annotator][name] = record
    return [sets[annotator] for annotator in sorted(sets)]


def sets_of(records: Iterable[Record]) -> Sets:
    """Undoes `to_record`."""
    return [
        {
            name: AnnotatedVideo(name, float(record.get("duration", 0)) or None, events_of(record))
            for name, record in own.items()
        }
        for own in by_annotator(records)
    ]


class TimedSentences(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "id": tfds.features.Text(),
            "annotator": np.int32,
            "duration": tfds.features.Tensor(
                shape=(), dtype=np.float64, encoding="bytes", doc="seconds; 0 if it is not known"
            ),
            "spans": tfds.features.Tensor(
                shape=(None, 2), dtype=np.float64, encoding="bytes", doc="start and end, in seconds"
            ),
            "sentences": tfds.features.Sequence(tfds.features.Text()),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _generate_examples(self, sets: Sets) -> Iterator[tuple[int, Record]]:
        yield from enumerate(
            to_record(videos[name], annotator)
            for annotator, videos in enumerate(sets)
            for name in sorted(videos)
        )


def _read(paths: Iterable[Any], split: str, columns: Mapping[str, str] | None = None) -> Sets:
    subset: Any = "train" if split == "train" else "val"
    return [videos for path in paths for videos in read_annotations(path, subset, columns)]


class AnnotationFiles(TimedSentences, skip_registration=True):  # type: ignore[call-arg]
    """Annotation files of any layout that `aiem train` reads."""

    def __init__(
        self, paths: Mapping[str, Sequence[str]], columns: Mapping[str, str] | None, data_dir: str
    ) -> None:
        self.paths, self.columns = paths, columns
        super().__init__(data_dir=data_dir)

    def _split_generators(self, _: tfds.download.DownloadManager) -> dict[str, Any]:
        return {
            split: self._generate_examples(_read(paths, split, self.columns))
            for split, paths in self.paths.items()
        }


class Benchmark(TimedSentences, skip_registration=True):  # type: ignore[call-arg]
    FILES: ClassVar[Mapping[str, Sequence[str]]]  # of each split
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Put the benchmark's annotation files in manual_dir, or in a folder there that has the data set's
    name. Its videos go in videos/ beside them, or its feature files in features/.
    """

    def _split_generators(self, manager: tfds.download.DownloadManager) -> dict[str, Any]:
        try:
            folder = manager.manual_dir
        except AssertionError as error:  # how TFDS says that the folder is empty or absent
            raise AiemError(
                f"{self.name} is not prepared. {' '.join(str(error).split())}"
            ) from None
        if (folder / self.name).is_dir():
            folder /= self.name
        self.info.metadata["folder"] = os.fspath(folder.resolve())
        self.info.metadata["digests"] = self._digests()
        return {
            split: self._generate_examples(_read((folder / name for name in names), split))
            for split, names in self.FILES.items()
        }

    def download_and_prepare(self, **options: Any) -> None:
        super().download_and_prepare(**options)
        self._require_unchanged()

    def _as_dataset(self, *arguments: Any, **options: Any) -> Any:
        self._require_unchanged()
        return super()._as_dataset(*arguments, **options)

    def _require_unchanged(self) -> None:
        """TFDS would go on with what it prepared, however the files have changed since."""
        prepared = self.info.metadata.get("digests", {})
        for name, digest in self._digests().items():
            if prepared.get(name, digest) != digest:
                raise AiemError(
                    f"{self.folder / name} has changed since TFDS prepared it: delete "
                    f"{self.data_dir} to prepare it again"
                )

    def _digests(self) -> dict[str, str]:
        """Of the annotation files that are still there."""
        names = {vitt.ANNOTATIONS, *(name for own in self.FILES.values() for name in own)}
        paths = (self.folder / name for name in sorted(names))
        return {path.name: files.file_digest(path) for path in paths if path.exists()}

    @property
    def folder(self) -> epath.Path:
        """Where its files were when it was prepared."""
        return epath.Path(self.info.metadata["folder"])


class Youcook2(Benchmark):
    """YouCook2 (Zhou et al., 2018): the steps of recipes in cooking videos."""

    FILES: ClassVar = dict.fromkeys(
        ["train", "validation"], ("youcookii_annotations_trainval.json",)
    )


class Vitt(Benchmark):
    """ViTT (Huang et al., 2020): short tags for the steps of instructional videos."""

    FILES: ClassVar = {
        "train": ["train_id.txt"],
        "validation": ["dev_id.txt"],
        "test": ["test_id.txt"],
    }


class Activitynet(Benchmark):
    """ActivityNet Captions (Krishna et al., 2017): events of everyday activities."""

    FILES: ClassVar = {"train": ["train.json"], "validation": ["val_1.json", "val_2.json"]}
