"""What a trained model takes in."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class InputSpec:
    """What a model takes in: videos through one ViT, certain feature streams, speech, or a mix."""

    vit_identity: str = ""
    stream_names: tuple[str, ...] = ()  # the ending of each file's name, such as "_rgb"
    stream_widths: tuple[int, ...] = ()  # of each array, of which a file may hold several
    # For each array too. Exports of version 1 have none, and see a lone column's sign only.
    stream_labels: tuple[str, ...] = ()  # as in `Layout`
    stream_axes: tuple[int, ...] = ()
    stream_rates: tuple[float, ...] = ()  # rows a second, or 0
    speech_width: int = 0  # the last columns of each frame's row; zeros without a transcript
    speech_identity: str = ""  # see `SpeechStream.identity`

    @property
    def features(self) -> bool:
        """Whether it reads rows alone, and no pictures."""
        return not self.vit_identity

    @property
    def is_joined(self) -> bool:
        """Whether it reads speech, or feature files beside pictures."""
        return bool(self.speech_width or (self.vit_identity and self.stream_widths))

    def __eq__(self, other: object) -> bool:
        """Whether weights that learned from one suit the other. Folders may have been renamed."""
        if not isinstance(other, InputSpec):
            return NotImplemented
        mine, theirs = self.stream_labels, other.stream_labels
        swapped = mine != theirs and sorted(mine) == sorted(theirs)
        return self._key == other._key and not swapped

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        return self.vit_identity, self.stream_names, self.stream_widths, self.speech_identity
