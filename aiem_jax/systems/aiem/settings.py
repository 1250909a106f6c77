"""The paper's system reads only the shared keys, whose defaults are its recipe."""

from aiem_jax.settings import Settings

SETTINGS = Settings
