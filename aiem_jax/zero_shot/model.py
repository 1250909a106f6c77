"""Captions with no training: motion and SigLIP find the events, and a writer words them."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from aiem_jax.backbones.smolvlm import LARGE
from aiem_jax.decode.local_writer import LocalWriter
from aiem_jax.decode.writer import Writer
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.nn.runtime import Runtime
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.zero_shot import motion
from aiem_jax.zero_shot.looks import looks
from aiem_jax.zero_shot.matching import Matcher
from aiem_jax.zero_shot.merging import merged, says_the_same
from aiem_jax.zero_shot.picking import Picker
from aiem_jax.zero_shot.spans import Span, spans
from aiem_jax.zero_shot.wording import Describer


@dataclasses.dataclass(frozen=True)
class ZeroShot:
    embed: Callable[[np.ndarray], np.ndarray]  # a picture -> a unit vector
    word: Callable[[Span], list[Event]]
    same: Callable[[str, str], bool]  # whether two neighbours' sentences make one event
    least_score: float

    @classmethod
    def load(
        cls,
        phrases: files.PathLike | None = None,
        retrieve: bool = True,
        settings: Settings | None = None,
        writer: files.PathLike | None = None,
        server: str | None = None,
        api_key: str | None = None,
    ) -> "ZeroShot":
        """With `phrases` it picks from them. Otherwise `writer` writes, here or at `server`."""
        settings = settings or Settings()
        for key in settings.explicit:
            if not (key.startswith("compute.") or key == "decode.silence"):
                raise AiemError(f"zero-shot takes decode.silence and compute.* keys, and not {key}")
        if phrases is not None and (writer or server or not retrieve):
            raise AiemError(
                "with --phrases, zero-shot picks from the list and writes nothing, so it cannot "
                "also take --writer, --server or --no-retrieval"
            )
        runtime, least_score = Runtime.of(settings.compute), 1 - settings.decode.silence
        if phrases is not None:
            matcher = Matcher(runtime)
            return cls(matcher.embed_picture, Picker(matcher, phrases), operator.eq, least_score)
        chosen = any(key.startswith("compute.") for key in settings.explicit)
        name = None if writer is None else str(writer)
        writing = _writer(name, server, api_key, runtime if chosen else None)
        matcher = Matcher(runtime)
        return cls(matcher.embed_picture, Describer(matcher, writing), says_the_same, least_score)

    def events(self, video: Video) -> Iterator[Event]:
        """Each event, once stillness or a different event has followed it."""
        failures: list[BaseException] = []

        def until_failure() -> Iterator[tuple[float, np.ndarray]]:
            try:
                yield from motion.pictures(video)
            except (AiemError, KeyboardInterrupt) as error:  # the event in progress is still worded
                failures.append(error)

        found = spans(looks(motion.track(until_failure())), self.embed)
        worded = itertools.chain.from_iterable(map(self._events, found))
        for event in merged(worded, self.same):
            yield dataclasses.replace(event, end=min(event.end, video.end or event.end))
        if failures:
            raise failures.pop()

    def _events(self, span: Span | None) -> Sequence[Event | None]:
        """None is a gap."""
        worded = self.word(span) if span else []
        return [event for event in worded if event.score > self.least_score] or [None]

    def caption_features(self, paths: object, duration: float | None) -> list[Event]:
        raise AiemError("only a model trained on feature files can read them")


def _writer(
    name: str | None, server: str | None, api_key: str | None, runtime: Runtime | None
) -> Writer:
    if server is None:
        return LocalWriter.load(name or LARGE, runtime)
    from aiem_jax.decode.server_writer import ServerWriter  # its client is slow to import

    return ServerWriter(server, name, api_key)
