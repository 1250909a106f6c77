"""The public way to caption: load a model, then give it a file or a stream."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, cast

from aiem_jax.data.input_spec import InputSpec
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.extensions import require_registered
from aiem_jax.media.cameras import timed_events
from aiem_jax.media.video import Source, Video
from aiem_jax.platform.files import PathLike
from aiem_jax.platform.users_code import run_code
from aiem_jax.settings import SCORES, Settings
from aiem_jax.systems import registry
from aiem_jax.systems.joining import Joining, JoinsInputs, Spoken, has_cues, require_read
from aiem_jax.systems.overrides import with_values
from aiem_jax.train.system import Model

if TYPE_CHECKING:
    from aiem_jax.zero_shot.model import ZeroShot

ZERO_SHOT = "zero-shot"
Paths = PathLike | Iterable[PathLike]


class Captioner:
    """A loaded model, which captions files, streams, feature files or transcripts."""

    def __init__(self, model: Model, reads: InputSpec | None = None) -> None:
        self.model = model
        self.reads = reads  # what a trained model takes in
        self.zero_shot: ZeroShot | None = None  # the model, if it is that one

    @classmethod
    def load(
        cls,
        model: PathLike,
        phrases: PathLike | None = None,
        retrieve: bool = True,
        config: Mapping[str, Any] | None = None,
        code: PathLike | None = None,
        *,
        writer: PathLike | None = None,
        server: str | None = None,
        api_key: str | None = None,
        prompt: str | None = None,
        language: str | None = None,
        pictures: bool = True,
    ) -> "Captioner":
        """An exported folder, "hf://OWNER/NAME", or "zero-shot".

        `phrases`, a list with one on each line or a table from `aiem phrases`, replaces the model's
        own. `retrieve=False` runs a trained model without any. `config` sets keys that need no new
        training, as in `{"decode.beams": 1, "compute.dtype": "bfloat16"}`. `code` is a Python
        file to run first, which registers a module or a backbone that the model needs.

        For "zero-shot", `writer` is the name or folder of the model that writes. With `server`, the
        URL of an OpenAI-compatible one, it is a model there, and frames are sent to that URL.
        `prompt` says what to look for, and `language` what a server writes in. With
        `pictures=False`, which suits `caption_speech`, the writer is not loaded until it is needed.
        """
        options = {"writer": writer, "server": server, "prompt": prompt, "language": language}
        given = [name for name, value in options.items() if value is not None]
        if given and model != ZERO_SHOT:
            raise AiemError(f"--{given[0]} is for zero-shot; a trained model has its own words")
        if api_key and server is None:
            raise AiemError("an API key is for a server, and --server names none")
        if code is not None:
            run_code(code)
        if model == ZERO_SHOT:
            from aiem_jax.zero_shot.model import ZeroShot  # imports SciPy

            if phrases is not None and not retrieve:
                raise AiemError("zero-shot cannot take both --phrases and --no-retrieval")
            zero_shot = ZeroShot(config or {}, phrases, writer, server, api_key, prompt, language)
            if pictures:
                zero_shot.load_writer()
            captioner = cls(zero_shot)
            captioner.zero_shot = zero_shot
            return captioner
        export = registry.load_export(model)
        settings = _for_inference(export.assets.settings, config)
        export = export._replace(assets=dataclasses.replace(export.assets, settings=settings))
        require_registered(settings, trains=False)
        system = registry.system_class(settings.system)
        return cls(system.load(export, phrases, retrieve), export.assets.reads)

    def stream(
        self,
        source: Source | Video,
        timeout: float = 30.0,
        *,
        reconnect: bool = True,
        speech: Spoken = None,
        features: Paths = (),
    ) -> Iterator[Event]:
        """Yields each event once its segment is done, and never withdraws one.

        `source` is a path, "-" for standard input, a URL, a binary file, or an iterable of
        (seconds, uint8 [H, W, 3]) pairs. Waiting `timeout` seconds for it raises an AiemError,
        but a camera's URL that stalls or drops is opened again, unless `reconnect` is False.

        `speech` and `features` are for a model that was trained with them, and `speech` is for
        "zero-shot" too. It is a transcript's file, its cues as `Event`s, "whisper:NAME" or "none".
        Without it, a video file is transcribed.
        """
        if not getattr(self.model, "online", True):
            raise AiemError("this model is offline, and cannot stream: use `caption`")
        return self._events(source, timeout, reconnect, speech, features, urgent=True)

    def events(
        self,
        source: Source | Video,
        timeout: float = 30.0,
        *,
        reconnect: bool = True,
        speech: Spoken = None,
        features: Paths = (),
    ) -> Iterator[Event]:
        """Like `stream`, but it may read a file ahead, and so an offline model works too."""
        return self._events(source, timeout, reconnect, speech, features, urgent=False)

    def _events(
        self,
        source: Source | Video,
        timeout: float,
        reconnect: bool,
        speech: Spoken,
        features: Paths,
        urgent: bool,
    ) -> Iterator[Event]:
        joining = self._joining_for(speech, features)
        with nullcontext(source) if isinstance(source, Video) else Video(source, timeout) as video:
            video.urgent |= urgent
            events = self.model.events
            if joining:
                events = joining.events_of(video, speech, _listed(features))
            elif self.zero_shot:
                events = functools.partial(self.zero_shot.events, speech=speech)
            # A transcript's times count from the first connection.
            yield from timed_events(video, events, reconnect and not has_cues(speech))

    def caption(
        self,
        source: Source | Video,
        timeout: float = 30.0,
        *,
        speech: Spoken = None,
        features: Paths = (),
    ) -> list[Event]:
        """All the events, in the order of their ends. A camera is not reconnected."""
        return list(self.events(source, timeout, reconnect=False, speech=speech, features=features))

    def caption_features(
        self, paths: Paths, duration: float | None = None, *, speech: Spoken = None
    ) -> list[Event]:
        """For a model trained on feature files: one video's files, in the order of training.

        `duration` is in seconds; a model trained with `data.features_per_second` does not need it.
        """
        listed = _listed(paths)
        if joining := self._joining_for(speech):
            return joining.without_pictures(speech, listed, duration)
        if self.zero_shot and not listed:
            return self.zero_shot.chapters(speech, duration)
        return self.model.caption_features(listed, duration)

    def caption_speech(self, speech: Spoken, duration: float | None = None) -> list[Event]:
        """From a transcript's file, or its cues as `Event`s, with no video.

        It is for a model that was trained on speech alone, and for "zero-shot", which gives
        chapters. Without a `duration` in seconds, the video ends with its last word.
        """
        return self.caption_features((), duration, speech=speech)

    def _joining_for(self, speech: Spoken, features: Paths = ()) -> Joining | None:
        reads = self.reads or InputSpec(ZERO_SHOT)
        require_read(reads, None if self.zero_shot else speech, bool(features))
        return self._joining if reads.is_joined else None

    @functools.cached_property
    def _joining(self) -> Joining:
        return Joining(cast(JoinsInputs, self.model))


def _listed(paths: Paths) -> list[str]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(path) for path in several]


def _for_inference(settings: Settings, config: Mapping[str, Any] | None) -> Settings:
    if not config:
        return settings
    keys = settings.described()
    if fixed := [name for name in config if name in keys and keys[name].invalidates > SCORES]:
        hint = ". decode.delay_seconds shortens the delay" * ("delay" in fixed[0])
        raise AiemError(
            f"{fixed[0]} was fixed by training. Only keys that decode or compute, "
            f"such as decode.* and compute.*, can be set when it is loaded{hint}"
        )
    return with_values(settings, config)
