"""The paper's system reads only the shared keys, whose defaults are its recipe."""

from dataclasses import dataclass

from aiem_jax.settings import Settings


@dataclass(frozen=True)
class AiemSettings(Settings):
    system: str = "aiem"  # which kind of model is trained


SETTINGS = AiemSettings
