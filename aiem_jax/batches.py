"""Captions many whole videos, on all devices of all hosts."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import jax

from aiem_jax.captioner import Captioner
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.media.video import Video, duration
from aiem_jax.platform import hosts
from aiem_jax.systems.encoded import CaptionsInBatches, Encoded
from aiem_jax.systems.evaluation import in_batches, merge_captions, one_at_a_time, share_out
from aiem_jax.systems.joining import Joining, JoinsInputs, Spoken, require_read

VIDEOS_A_ROUND = 64  # of each host, whose events are then written


class Given(NamedTuple):
    """One video's inputs."""

    video: str | None
    features: Sequence[str] = ()
    speech: Spoken = None
    duration: float | None = None  # for one that has no video file


class Captioned(NamedTuple):
    """By the videos' names."""

    events: dict[str, list[Event]]
    problems: dict[str, str]  # why the others could not be read
    ends: dict[str, float]  # of the video files, in seconds


class Batches:
    """Each video gets the events that it would get alone. All hosts must make the same calls."""

    def __init__(self, captioner: Captioner, given: Mapping[str, Given]) -> None:
        self.captioner, self.given, self._ends = captioner, given, dict[str, float]()
        is_joined = captioner.reads and captioner.reads.is_joined
        self._joining = Joining(cast(JoinsInputs, captioner.model)) if is_joined else None

    def caption(self, names: Sequence[str]) -> Captioned:
        """Hosts share the videos, and each gets all the results."""
        self._ends, model, work = {}, self.captioner.model, one_at_a_time(self._alone)
        if isinstance(model, CaptionsInBatches):
            work = in_batches(functools.partial(self._encode, model), model.caption_encoded)
        done, problems, _ = share_out(names, work)
        return Captioned(merge_captions(done), problems, hosts.merge(self._ends))

    def in_rounds(self) -> Iterator[Captioned]:
        """All the videos in their order, a few at a time."""
        return map(self.caption, chunks(self.given, VIDEOS_A_ROUND * jax.process_count()))

    def _alone(self, name: str) -> list[Event]:
        path, features, speech, seconds = self.given[name]
        if path is None:
            return self.captioner.caption_features(features, seconds, speech=speech)
        with Video(path) as video:
            events = self.captioner.caption(video, speech=speech, features=features)
            self._ends[name] = video.end or video.position
        return events

    def _encode(
        self, model: CaptionsInBatches, names: Sequence[str]
    ) -> Iterator[tuple[str, Encoded | AiemError]]:
        join = functools.partial(self._joined, model)
        paths = {name: path for name in names if (path := self.given[name].video)}
        if not paths or (self.captioner.reads and self.captioner.reads.features):
            yield from one_at_a_time(join)(names)
            return
        for name, pictures in model.encode_videos(paths):
            if isinstance(pictures, AiemError):
                yield name, pictures
            else:
                yield from one_at_a_time(functools.partial(join, pictures=pictures))([name])

    def _joined(
        self, model: CaptionsInBatches, name: str, pictures: Encoded | None = None
    ) -> Encoded:
        (path, features, speech, seconds), reads = self.given[name], self.captioner.reads
        assert reads
        require_read(reads, speech, bool(features))
        if path is not None and reads.features and not reads.is_joined:
            raise AiemError("this model was trained on feature files, and cannot read videos")
        if path is None and not reads.features:
            raise AiemError("this model was trained on videos, and needs one")
        if path is not None:
            seconds = self._ends[name] = pictures.duration if pictures else duration(path)
        if self._joining:
            return self._joining.encoded(path, pictures, speech, features, seconds)
        return pictures or model.encode_features(features, seconds)
