"""What a reader knows besides a file's text: its name, the user's options, and the videos."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from aiem_jax.annotations.columns import frame_rate
from aiem_jax.annotations.ids import bare_id, without_extension
from aiem_jax.annotations.records import Split, folded
from aiem_jax.errors import AiemError, some_of

T = TypeVar("T")


class VideoFacts(NamedTuple):
    duration: float
    fps: float | None
    timecode: str | None  # of the first frame, where a camera or an editor stored one


class Videos:
    """The user's videos. This base class has no files, and knows at most their ids."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self.ids = set(map(bare_id, ids))

    def has(self, id: str) -> bool:
        return bare_id(id) in self.ids

    def facts(self, id: str) -> VideoFacts | None:
        return None


@dataclass(frozen=True)
class Context:
    name: str  # stands for the file in messages
    own_id: str = ""  # the video that the file is named after
    split: Split = "val"
    chosen: Mapping[str, str] = field(default_factory=dict)  # the value of --columns
    videos: Videos = field(default_factory=Videos)

    @property
    def fps(self) -> float | None:
        """The rate that the user gave."""
        return frame_rate(self.chosen["fps"]) if "fps" in self.chosen else None

    def no_rate(self, cause: str, videos_help: bool = True) -> AiemError:
        return AiemError(
            f"{self.name} {cause}, and does not give the frame rate: add --columns fps=N"
            + ", or --videos" * videos_help
        )

    def is_video(self, name: str) -> bool:
        """Whether a name is certainly a video's."""
        is_own = bare_id(name) == bare_id(self.own_id).rpartition("/")[2]
        return is_own or without_extension(name) != name or self.videos.has(name)

    def is_named_after_a_video(self) -> bool:
        stem = self.name.rpartition(".")[0]  # as in kitchen.mp4.csv
        return without_extension(stem) != stem or self.videos.has(self.own_id)

    def one_tier(self, tiers: Mapping[str, list[T]], kind: str) -> list[T]:
        """Where a tool keeps several layers of labels, the one that holds the sentences."""
        wanted = folded(self.chosen.get("sentence", ""))
        named = [tier for tier in tiers if wanted and folded(tier) == wanted]
        filled = [tier for tier in tiers if tiers[tier]]
        if len(named) != 1 and len(filled) > 1:
            raise AiemError(
                f"{self.name} holds the {kind} {some_of(map(repr, filled), 8)}: choose one with "
                "--columns sentence=NAME"
            )
        return next((tiers[tier] for tier in named or filled), [])
