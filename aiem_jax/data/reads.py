"""What a trained model takes in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reads:
    """What a model takes in: videos through one ViT, or certain feature streams."""

    vit_identity: str = ""
    stream_names: tuple[str, ...] = ()
    stream_widths: tuple[int, ...] = ()

    @property
    def features(self) -> bool:
        return not self.vit_identity
