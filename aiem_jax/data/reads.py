"""What a trained model takes in."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reads:
    """What a model takes in: videos through one ViT, or certain feature streams."""

    vit_identity: str = ""
    stream_names: tuple[str, ...] = ()  # the ending of each file's name, such as "_rgb"
    stream_widths: tuple[int, ...] = ()  # of each array, of which a file may hold several
    # For each array too. Exports of version 1 have none, and see a lone column's sign only.
    stream_labels: tuple[str, ...] = field(default=(), compare=False)  # as in `Layout`
    stream_axes: tuple[int, ...] = field(default=(), compare=False)
    stream_rates: tuple[float, ...] = field(default=(), compare=False)  # rows a second, or 0

    @property
    def features(self) -> bool:
        return not self.vit_identity
