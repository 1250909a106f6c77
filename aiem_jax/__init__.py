"""Dense video captioning in JAX: video in, timed sentences out, live."""

from typing import TYPE_CHECKING, Any

from aiem_jax.errors import AiemError
from aiem_jax.events import Event

if TYPE_CHECKING:
    from aiem_jax.systems.captioner import Captioner

__all__ = ["AiemError", "Captioner", "Event"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that scoring and `aiem --help` never load JAX.
    if name == "Captioner":
        from aiem_jax.systems.captioner import Captioner

        return Captioner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
