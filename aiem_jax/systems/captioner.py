"""The public way to caption: load a model, then give it a file or a stream."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Protocol

from aiem_jax.data.reads import Reads
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Source, Video
from aiem_jax.platform import files
from aiem_jax.platform.files import PathLike
from aiem_jax.systems.aiem.trained import TrainedModel
from aiem_jax.systems.two_stage.offline import OfflineModel
from aiem_jax.systems.zero_shot.model import ZeroShot
from aiem_jax.train import model_folder

ZERO_SHOT = "zero-shot"


class Model(Protocol):
    def events(self, video: Video, /) -> Iterator[Event]: ...


class Captioner:
    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(
        cls, model: PathLike, phrases: PathLike | None = None, retrieve: bool = True
    ) -> "Captioner":
        """An exported folder, or "zero-shot".

        `phrases`, a list with one on each line or a table from `aiem phrases`, replaces the model's
        own. `retrieve=False` runs a trained model without any.
        """
        if model != ZERO_SHOT:
            if model_folder.is_two_stage(files.absolute(model)):
                return cls(OfflineModel.load(model, phrases))
            return cls(TrainedModel.load(model, phrases, retrieve))
        if not retrieve:
            raise AiemError(
                "zero-shot does nothing but retrieve, so it cannot run without retrieval"
            )
        return cls(ZeroShot.load(phrases))

    @property
    def reads(self) -> Reads | None:
        """What a trained model takes in."""
        model = self.model
        return model.assets.reads if isinstance(model, TrainedModel | OfflineModel) else None

    def stream(self, source: Source | Video, timeout: float = 30.0) -> Iterator[Event]:
        """Yields each event once its segment is done, and never withdraws one.

        `source` is a path, "-" for standard input, a URL, a binary file, or an iterable of
        (seconds, uint8 [H, W, 3]) pairs. Waiting `timeout` seconds for it raises an AiemError.
        """
        if isinstance(self.model, OfflineModel):
            raise AiemError("this two-stage model is offline, and cannot stream: use `caption`")
        return self.events(source, timeout)

    def events(self, source: Source | Video, timeout: float = 30.0) -> Iterator[Event]:
        """Like `stream`, except that an offline model yields them too, at the end of a file."""
        with nullcontext(source) if isinstance(source, Video) else Video(source, timeout) as video:
            yield from self.model.events(video)

    def caption(self, source: Source | Video, timeout: float = 30.0) -> list[Event]:
        """All the events, in the order of their ends."""
        return list(self.events(source, timeout))

    def caption_features(
        self, paths: PathLike | Iterable[PathLike], duration: float | None = None
    ) -> list[Event]:
        """For a model trained on feature files: one video's files, in the order of training.

        `duration` is in seconds; a model trained with `data.features_per_second` does not need it.
        """
        if not isinstance(self.model, TrainedModel | OfflineModel):
            raise AiemError("only a model trained on feature files can read them")
        return self.model.caption_features(
            [paths] if isinstance(paths, str | os.PathLike) else paths, duration
        )
