"""Starts a run from `start.model`. A weight is loaded only where it means the same.

- Words and layers are loaded if both models have them.
- Time tokens are loaded if they name the same times.
- Segments' positions are loaded if there are equally many.
- A projection is loaded if its image encoder, feature streams or phrase embedder are the same.
"""

import dataclasses
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from flax import traverse_util

from aiem_jax.data.input_spec import InputSpec
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.online.composition import Composition, Learner, Rows
from aiem_jax.online.text_decoder import ADAPTERS, TEXT, decoder_spec, tokenizer_of
from aiem_jax.platform import hosts, own_folders
from aiem_jax.settings import Settings
from aiem_jax.systems import registry
from aiem_jax.text.tokens import TokenIds
from aiem_jax.train import model_folder, workdir
from aiem_jax.train.mesh import place

LOADED = "loaded"
Counts = Counter[tuple[str, str]]  # of parameters, by part and by what became of them
log = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class WarmStart:
    folder: epath.Path  # of the earlier model's export
    earlier: Learner
    run: epath.Path  # where the report goes

    def load(self, fresh: Params, learner: Learner) -> Params:
        """Says what it did in the log, and in the run's folder."""
        saved = registry.load_export(self.folder).params
        params, counts = transfer(saved, self.earlier, fresh, learner)
        lines = [f"Starting from {self.folder}:"]
        lines += [f"  {part:<26}{count:>13,}  {fate}" for (part, fate), count in counts.items()]
        loaded = sum(count for (_, fate), count in counts.items() if fate == LOADED)
        lines += [f"  {loaded:,} parameters are loaded, and {counts.total() - loaded:,} are new"]
        log.info("%s", "\n".join(lines))
        path, text = self.run / workdir.STARTED_FROM, "\n".join(lines) + "\n"
        hosts.on_first(lambda: own_folders.write_text(path, text))
        return params


def takes_all(earlier: Settings, settings: Settings) -> bool:
    """The two compositions have only the text decoder in common."""
    same_kind = (earlier.model.head == "time_tokens") == (settings.model.head == "time_tokens")
    return same_kind and settings.start.parts == "all"


def require_compatible(folder: epath.Path, earlier: Composition, settings: Settings) -> None:
    """Refuses at once what could not be loaded later, after hours of preparation."""
    was, now, name = (
        earlier.decoder,
        decoder_spec(settings, TokenIds(0, 0), 1),
        settings.decoder.name,
    )
    if (
        now.family != was.family
        or dataclasses.replace(now.stack, layers=was.stack.layers) != was.stack
        or (name and tokenizer_of(name) != earlier.vocabulary.json)
        or bool(settings.decoder.rank) != bool(earlier.settings.decoder.rank)
    ):
        raise AiemError(
            f"start.model has another decoder: {folder} has {_decoder(earlier.settings)}, and this "
            f"run has {_decoder(settings)}"
        )
    before, after = earlier.settings.flat(), settings.flat()
    keys = [f"model.{name}" for name in ("width", "heads", "mlp_width")]
    changed = [f"{k} (was {before[k]}, now {after[k]})" for k in keys if before[k] != after[k]]
    if changed and takes_all(earlier.settings, settings):
        raise AiemError(
            f"start.model differs in {', '.join(changed)}. Undo that, or take only its "
            "decoder with --config.start.parts=decoder"
        )


def require_clear_inputs(earlier: Composition, settings: Settings, reads: InputSpec) -> None:
    """Feature files of the same widths under other names may be the same features, or not."""
    was = earlier.reads
    renamed = reads != was and reads.speech_identity == was.speech_identity
    in_doubt = reads.features and renamed and reads.stream_widths == was.stream_widths
    if in_doubt and takes_all(earlier.settings, settings):
        by_ending = was.stream_names != reads.stream_names  # or else the streams changed places
        old, new = (
            ", ".join([f"ID{end}" for end in own.stream_names] if by_ending else own.stream_labels)
            for own in (was, reads)
        )
        raise AiemError(
            f"start.model was trained on the feature streams {old}, and these are {new}. If they "
            "are the same features, name them as before. If not, take only its decoder with "
            "--config.start.parts=decoder"
        )


def _decoder(settings: Settings) -> str:
    model, decoder = settings.model, settings.decoder
    fresh = f"a fresh one (width {model.width}, {model.heads} heads, MLP width {model.mlp_width})"
    return f"{decoder.name} with adapters" if decoder.rank else decoder.name or fresh


def transfer(
    saved: Params, earlier: Learner, fresh: Params, learner: Learner
) -> tuple[Params, Counts]:
    """The parameters to start from, and how many of each part are loaded, or new and why."""
    before, params = (traverse_util.flatten_dict(tree, sep="/") for tree in (saved, fresh))
    tables_before, tables = earlier.weight_tables(), learner.weight_tables()
    inputs_before, inputs = earlier.weight_inputs(), learner.weight_inputs()
    changed = {path: own[0] for path, own in inputs.items() if own != inputs_before.get(path)}
    whole, counts = takes_all(earlier.settings, learner.settings), Counts()
    for path, array in sorted(params.items()):
        causes = [why for start, why in changed.items() if path.startswith(start)]
        cause, loaded = "another shape", 0
        if not (whole or path.startswith((TEXT, ADAPTERS))):
            cause = "only the decoder is taken"
        elif path not in before:
            cause = "not in the earlier model"
        elif causes:
            cause = causes[0]
        elif path in tables and _same_rows(before[path], array, tables[path].axis):
            params[path], loaded = _shared_rows(
                before[path], tables_before[path], array, tables[path]
            )
            cause = tables[path].new
        elif before[path].shape == array.shape:
            params[path], loaded = place(np.asarray(before[path]), array.sharding), array.size
        depth = 3 if path.startswith((TEXT, "finder")) else 2
        part = "/".join(path.split("/")[:depth]).removesuffix("/kernel").removesuffix("/bias")
        counts.update({(part, LOADED): loaded, (part, f"new: {cause}"): array.size - loaded})
    return traverse_util.unflatten_dict(params, sep="/"), +counts


def _same_rows(saved: Any, fresh: jax.Array, axis: int) -> bool:
    """Whether the two tables differ at most in their number of rows."""
    return np.delete(saved.shape, axis).tolist() == np.delete(fresh.shape, axis).tolist()


def _shared_rows(saved: Any, was: Rows, fresh: jax.Array, now: Rows) -> tuple[jax.Array, int]:
    """A table with the saved rows wherever their meaning occurs, and the size of those."""
    places = {meaning: row for row, meaning in enumerate(was.meanings) if meaning is not None}
    rows = np.array([places.get(meaning, -1) for meaning in now.meanings])
    found = (rows >= 0).reshape([-1 if axis == now.axis else 1 for axis in range(fresh.ndim)])
    aligned = place(np.take(np.asarray(saved), rows, now.axis), fresh.sharding)
    merged = jax.jit(jnp.where, out_shardings=fresh.sharding)(found, aligned, fresh)
    return merged, int(found.sum()) * fresh.size // len(rows)
