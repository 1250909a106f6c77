"""A store whose rows hold several inputs side by side: pictures, feature files and speech.

The ViT's tokens stay in a store of their own, so adding speech encodes no video again.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from etils import epath

from aiem_jax.data import feature_rows, transcripts
from aiem_jax.data.beside import Beside
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.splits import Inputs
from aiem_jax.data.store.arrays import Made, Shapes, Store
from aiem_jax.data.store.token_store import Entry, TokenStore
from aiem_jax.data.transcripts import Transcript
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.library import NO_FILE
from aiem_jax.platform import files, hosts
from aiem_jax.platform.progress import progress
from aiem_jax.settings import Settings
from aiem_jax.speech.stream import SpeechStream
from aiem_jax.speech.words import NO_WORDS, Words


def store_for(root: epath.Path, settings: Settings, inputs: Inputs) -> TokenStore:
    settings = settings.for_features() if inputs.videos is None else settings
    if inputs.is_joined:
        return JoinedStore(root, settings, inputs)
    return TokenStore(root, settings, inputs.videos is None)


def require_joinable(settings: Settings, inputs: Inputs) -> None:
    if inputs.is_joined and not settings.scores_spans:
        raise AiemError(
            "--speech, and --videos together with --features, need a model that scores spans: use "
            "--config small, base or large"
        )
    if not inputs.paths:
        raise AiemError("one of --videos, --features and --speech must name a file or a folder")


@dataclass(frozen=True)
class JoinedEntry(Entry):
    video: Entry | None = None
    features: Entry | None = None
    words: Words = field(default=NO_WORDS, compare=False, repr=False)


class _Arrays(Store):
    """The joined rows. Patch tokens are those of the video's own store."""

    def __init__(self, parent: epath.Path, key: Mapping[str, Any], videos: Store) -> None:
        super().__init__(parent, key)
        self.videos = videos

    def array(self, name: str, part: str) -> np.ndarray:
        if part == "tokens":
            return self.videos.array(name.partition("+")[0], part)
        return super().array(name, part)

    def read(self, name: str, part: str, rows: np.ndarray, into: np.ndarray) -> None:
        if part == "tokens":
            return self.videos.read(name.partition("+")[0], part, rows, into)
        return super().read(name, part, rows, into)


class JoinedStore(TokenStore):
    def __init__(self, root: epath.Path, settings: Settings, inputs: Inputs) -> None:
        require_joinable(settings, inputs)
        super().__init__(root, settings, inputs.videos is None)
        self.root, self.inputs = root, inputs
        self.first = TokenStore(root, settings, self.from_features)
        if inputs.speech not in (None, transcripts.NONE):
            self.speech = SpeechStream.load(settings.speech.embedder)
        key = {**self.store.key, "joined": self.speech.identity if self.speech else "features"}
        self.store = _Arrays(root / "tokens", key, self.first.store)

    def inspect(
        self, found: Mapping[str, tuple[str, ...]], durations: Mapping[str, float | None]
    ) -> tuple[dict[str, Entry], dict[str, str]]:
        videos: dict[str, Entry] = {}
        features: dict[str, Entry] = {}
        problems: dict[str, str] = {}
        if not self.from_features:
            videos, problems = self.first.inspect({n: found[n][:1] for n in found}, durations)
            found = {name: found[name][1:] for name in videos}
            durations = {name: entry.duration for name, entry in videos.items()}
        if self.inputs.features:
            own = TokenStore(self.root, self.settings.for_features(), from_features=True)
            features, unreadable = own.inspect(found, durations)
            self.layouts, problems = own.layouts, problems | unreadable
            durations = {name: entry.duration for name, entry in features.items()}
        names = [name for name in found if name not in problems]
        spoken = self.inputs.read_transcripts(list(durations))
        if transcripts.is_whisper(self.inputs.speech):
            spoken = self._transcribed({name: videos[name].files[0] for name in names})
        if self.speech:
            transcripts.report_lacking(set(names) - spoken.keys(), len(names))
        entries: dict[str, Entry] = {}
        for name in names:
            transcript = spoken.get(name, Transcript())
            if duration := durations[name] or transcript.end:
                words = transcript.words(duration)
                entries[name] = _joined(name, duration, videos.get(name), features.get(name), words)
            else:
                problems[name] = f"{NO_FILE} {self.inputs} has its words, and it has no duration"
        return entries, problems

    def _transcribed(self, paths: Mapping[str, str]) -> dict[str, Transcript]:
        """Hosts share the work."""
        whisper = transcripts.Whisper(self.inputs.speech, self.settings.speech, self.root)
        heard = {}

        def transcribe() -> None:
            for name in progress(hosts.share(sorted(paths)), "transcribing", "video"):
                if (own := whisper.transcript(paths[name])) is not None:
                    heard[name] = [dataclasses.astuple(cue)[:3] for cue in own.cues]

        hosts.on_each(transcribe)
        return {
            name: Transcript([Event(*cue) for cue in cues], f"the sound of {paths[name]}")
            for name, cues in hosts.merge(heard).items()
        }

    def words(self, entry: Entry) -> Words:
        return _own(entry).words

    def reads(self, endings: Sequence[str], entries: Sequence[Entry]) -> InputSpec:
        reads = InputSpec()
        if features := [own for entry in entries if (own := _own(entry).features)]:
            reads = feature_rows.reads_of(endings, self.layouts, features)
        if not self.from_features:
            reads = dataclasses.replace(reads, vit_identity=super().reads((), ()).vit_identity)
        if self.speech:
            width, identity = self.speech.width, self.speech.identity
            reads = dataclasses.replace(reads, speech_width=width, speech_identity=identity)
        return reads

    def fingerprint(self, entries: Sequence[Entry]) -> dict[str, str]:
        joined = list(map(_own, entries))
        parts = {
            "--videos": [entry.video.content for entry in joined if entry.video],
            "--features": [entry.features.content for entry in joined if entry.features],
            "--speech": [_digest(entry.words) for entry in joined if self.speech],
            "speech.embedder": [self.speech.identity] if self.speech else [],
        }
        return {name: files.digest(digests) for name, digests in parts.items() if digests}

    def shapes(self, entry: Entry) -> Shapes:
        shapes = self.first.shapes(dataclasses.replace(entry, widths=()))
        (rows, width), speech = shapes["pooled"], self.speech.width if self.speech else 0
        return {**shapes, "pooled": (rows, width + sum(entry.widths) + speech)}

    def fill(self, entries: Mapping[str, Entry], before: Any = None) -> dict[str, str]:
        videos = {name: own for name, entry in entries.items() if (own := _own(entry).video)}
        problems = self.first.fill(videos, before) if videos else {}
        sound = {entry.content: entry for name, entry in entries.items() if name not in problems}
        failed = self.store.fill(
            {content: {"pooled": self.shapes(entry)["pooled"]} for content, entry in sound.items()},
            lambda missing: self._make([sound[content] for content in missing]),
            "video",
        )
        return problems | {n: failed[e.content] for n, e in entries.items() if e.content in failed}

    def _make(self, entries: Sequence[Entry]) -> Made:
        for entry in map(_own, entries):
            try:
                yield entry.content, VisualTokens(self._rows(entry))
            except AiemError as error:
                yield entry.content, error

    def _rows(self, entry: JoinedEntry) -> np.ndarray:
        settings, streams = self.settings, None
        if own := entry.features:
            streams = feature_rows.read_streams(own.files, own.duration, settings, self.layouts)
        beside = Beside(streams, self.speech, entry.words)
        if not entry.video:
            return beside.of_shares(entry.duration, settings)
        pictures = self.first.array(entry.video, "pooled")
        return np.c_[pictures, beside.of_frames(0, len(pictures), settings)]


def _joined(
    name: str, duration: float, video: Entry | None, features: Entry | None, words: Words
) -> JoinedEntry:
    spoken = _digest(words)
    first = video or features or Entry((), spoken if len(words.times) else files.digest(name), 0)
    content = f"{first.content}+{files.digest(features and features.content, spoken, duration)}"
    widths = features.widths if features else ()
    return JoinedEntry(first.files, content, duration, widths, first.rows, video, features, words)


def _digest(words: Words) -> str:
    return files.digest(words.texts.tolist(), words.times.tolist())


def _own(entry: Entry) -> JoinedEntry:
    assert isinstance(entry, JoinedEntry)
    return entry
