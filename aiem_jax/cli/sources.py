"""How `aiem caption` gets its sources' events: one by one as they play, or many files at once."""

import argparse
import collections
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax

from aiem_jax.batches import Batches, Captioned, Given
from aiem_jax.captioner import Captioner
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.rates import with_rate
from aiem_jax.media.sources import is_path
from aiem_jax.media.unseen import Unseen
from aiem_jax.media.video import Video
from aiem_jax.render.destinations import Source
from aiem_jax.systems.joining import Spoken

# These two are by the sources' ids.
Speech = Mapping[str, Spoken]
Features = Mapping[str, Sequence[str] | AiemError]


def opener(args: argparse.Namespace) -> Callable[[Source], Video | Unseen]:
    if not args.videos:
        return lambda source: Unseen(source.name)
    return lambda source: Video(source.path, args.timeout, args.fps)


def one_by_one(
    captioner: Captioner, args: argparse.Namespace, speech: Speech, features: Features
) -> Callable[[Source, Video | Unseen], Iterable[Event]]:
    def events(source: Source, video: Video | Unseen) -> Iterable[Event]:
        if isinstance(own := features.get(source.id, ()), AiemError):
            raise own
        if isinstance(video, Unseen):
            return captioner.caption_features(own, speech=speech[source.id])
        if args.speech or args.features:
            return captioner.events(video, speech=speech[source.id], features=own)
        return captioner.events(video)

    return events


class Together:
    """All hosts caption the files in rounds, and the first host asks for each one's events."""

    def __init__(
        self,
        captioner: Captioner,
        args: argparse.Namespace,
        sources: Sequence[Source],
        speech: Speech,
        features: Features,
    ) -> None:
        self.features, self.given = features, {}
        for path, id, _ in sources:
            if not isinstance(own := features.get(id, ()), AiemError):
                video = with_rate(path, args.fps) if args.videos else None
                self.given[id] = Given(video, own, speech[id])
        self.rounds, self.latest = Batches(captioner, self.given).in_rounds(), Captioned({}, {}, {})

    @staticmethod
    def suits(captioner: Captioner, sources: Sequence[Source]) -> bool:
        """One device gains nothing from batches, and gives its first events sooner without."""
        files = [source for source in sources if is_path(source.path) and not source.is_stream]
        has_many = len(files) == len(sources) > 1 and captioner.reads and jax.device_count() > 1
        return bool(has_many) or jax.process_count() > 1

    def events(self, source: Source, video: Video | Unseen) -> list[Event]:
        """The sources must be asked for in their order."""
        if isinstance(problem := self.features.get(source.id), AiemError):
            raise problem
        while source.id not in self.latest.events and source.id not in self.latest.problems:
            self.latest = next(self.rounds)
        if source.id in self.latest.problems:
            raise AiemError(self.latest.problems[source.id])
        video.end = self.latest.ends.get(source.id)
        return self.latest.events[source.id]

    def finish(self) -> None:
        """Takes part in the rounds that are left, as every host must."""
        collections.deque(self.rounds, maxlen=0)
