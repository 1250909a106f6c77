"""What systems share when a run starts from `start.model`."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.nn.text import TextSpec
from aiem_jax.platform import hosts, own_folders
from aiem_jax.settings import Settings
from aiem_jax.systems.text_decoder import decoder_spec, tokenizer_of
from aiem_jax.text.tokens import TokenIds
from aiem_jax.train import model_folder, workdir
from aiem_jax.train.mesh import place
from aiem_jax.train.model_folder import StoredAssets

REPORT = workdir.STARTED_FROM
TEXT = "decoder/text"
LOADED = "loaded"
log = logging.getLogger(__name__)


class Rows(NamedTuple):
    """What each row of a table stands for. None marks a row that stands for nothing."""

    meanings: Sequence[Hashable]
    new: str  # what the rows that find no match are called
    axis: int = 0


def exported(name: str) -> epath.Path:
    folder = model_folder.locate(name)
    if not (folder / workdir.RUN).exists():
        return folder
    if not (folder / workdir.MODEL).exists():
        raise AiemError(
            f"start.model is {folder}, which has not finished: resume it, or name a folder that "
            "`aiem export` wrote"
        )
    return folder / workdir.MODEL


def require_same_decoder(
    folder: epath.Path, stored: StoredAssets, was: TextSpec, settings: Settings
) -> None:
    now, name = decoder_spec(settings, TokenIds(0, 0), 1), settings.decoder.name
    if (
        now.family != was.family
        or dataclasses.replace(now.stack, layers=was.stack.layers) != was.stack
        or (name and tokenizer_of(name) != stored.tokenizer)
    ):
        raise AiemError(
            f"start.model has another decoder: {folder} has {_decoder(stored.settings)}, and this "
            f"run has {_decoder(settings)}"
        )


def _decoder(settings: Settings) -> str:
    model = settings.model
    fresh = f"a fresh one (width {model.width}, {model.heads} heads, MLP width {model.mlp_width})"
    return settings.decoder.name or fresh


def shared_rows(saved: Any, was: Rows, fresh: jax.Array, now: Rows) -> tuple[jax.Array, int]:
    """A table with the saved rows wherever their meaning occurs, and the size of those."""
    places = {meaning: row for row, meaning in enumerate(was.meanings) if meaning is not None}
    rows = np.array([places.get(meaning, -1) for meaning in now.meanings])
    found = (rows >= 0).reshape([-1 if axis == now.axis else 1 for axis in range(fresh.ndim)])
    aligned = place(np.take(np.asarray(saved), rows, now.axis), fresh.sharding)
    merged = jax.jit(jnp.where, out_shardings=fresh.sharding)(found, aligned, fresh)
    return merged, int(found.sum()) * fresh.size // len(rows)


def report(folder: epath.Path, counts: Counter[tuple[str, str]], run: epath.Path) -> None:
    """`counts` are of parameters, by part and by what became of them."""
    lines = [f"Starting from {folder}:"]
    lines += [f"  {part:<26}{count:>13,}  {fate}" for (part, fate), count in counts.items()]
    loaded = sum(count for (_, fate), count in counts.items() if fate == LOADED)
    lines += [f"  {loaded:,} parameters are loaded, and {counts.total() - loaded:,} are new"]
    log.info("%s", "\n".join(lines))
    hosts.on_first(lambda: own_folders.write_text(run / REPORT, "\n".join(lines) + "\n"))
