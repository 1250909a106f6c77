"""Starts a stage from the one before. A weight is loaded only where it means the same."""

import itertools
from collections import Counter
from collections.abc import Hashable
from fractions import Fraction
from typing import Any

import numpy as np
from etils import epath
from flax import traverse_util

from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.settings import Settings
from aiem_jax.systems import registry
from aiem_jax.systems.aiem.assets import Assets
from aiem_jax.systems.warm_start import (
    LOADED,
    TEXT,
    Rows,
    exported,
    report,
    require_same_decoder,
    shared_rows,
)
from aiem_jax.text.time_tokens import StreamTime
from aiem_jax.train.mesh import place


class WarmStart:
    def __init__(self, settings: Settings, run: epath.Path) -> None:
        """Refuses at once what could not be loaded later, after hours of preparation."""
        self.folder, self.run = exported(settings.start.model), run
        stored = registry.load_assets(self.folder)
        if stored.settings.system != settings.system:
            raise AiemError(
                f"start.model is a model of system={stored.settings.system}, and this run has "
                f"system={settings.system}"
            )
        self.earlier = Assets.of(stored)
        self.tokenizer = self.earlier.vocabulary.json
        require_same_decoder(self.folder, stored, self.earlier.sizes.decoder, settings)
        if settings.start.parts == "all":
            self._require_same_widths(settings)

    def _require_same_widths(self, settings: Settings) -> None:
        was, now = self.earlier.settings.flat(), settings.flat()
        keys = [f"model.{name}" for name in ("width", "heads", "mlp_width")]
        if changed := [f"{k} (was {was[k]}, now {now[k]})" for k in keys if was[k] != now[k]]:
            raise AiemError(
                f"start.model differs in {', '.join(changed)}. Undo that, or take only its "
                "decoder with --config.start.parts=decoder"
            )

    def load(self, fresh: Params, assets: Assets) -> Params:
        """Says what it did in the log, and in the run's folder."""
        params, counts = transfer(
            registry.load_export(self.folder).params, self.earlier, fresh, assets
        )
        report(self.folder, counts, self.run)
        return params


def transfer(
    saved: Params, earlier: Assets, fresh: Params, assets: Assets
) -> tuple[Params, Counter[tuple[str, str]]]:
    """The parameters to start from, and how many of each part are loaded, or new and why."""
    before, params = (traverse_util.flatten_dict(tree, sep="/") for tree in (saved, fresh))
    tables_before, tables, changed = _tables(earlier), _tables(assets), _changed(earlier, assets)
    counts: Counter[tuple[str, str]] = Counter()
    for path, array in sorted(params.items()):
        part = "/".join(path.split("/")[: 3 if path.startswith(TEXT) else 2])
        part = part.removesuffix("/kernel").removesuffix("/bias")
        cause = next((why for start, why in changed.items() if path.startswith(start)), "")
        loaded = 0
        if assets.settings.start.parts == "decoder" and not path.startswith(TEXT):
            cause = "start.parts is decoder"
        elif path not in before:
            cause = "not in the earlier model"
        elif cause:
            pass
        elif path in tables:
            params[path], loaded = shared_rows(
                before[path], tables_before[path], array, tables[path]
            )
            cause = tables[path].new
        elif before[path].shape == array.shape:
            params[path], loaded = place(np.asarray(before[path]), array.sharding), array.size
        else:
            cause = "another shape"
        counts.update({(part, LOADED): loaded, (part, f"new: {cause}"): array.size - loaded})
    return traverse_util.unflatten_dict(params, sep="/"), +counts


def _changed(earlier: Assets, assets: Assets) -> dict[str, str]:
    """Weights that may keep their shape, and yet would read something else; with the cause."""

    def meanings(of: Assets) -> dict[str, tuple[str, Any]]:
        settings, retrieval = of.settings, of.settings.retrieval
        embedder = of.table.embedder_identity if of.table and retrieval.chance else None
        return {
            "reducer/project": ("other visual features", (of.reads, settings.vision.tokens)),
            "reducer/similarity": ("other visual features", of.reads),
            "frame_contents": ("other features or phrases", (of.reads, embedder)),
            "fuse": ("not trained with this embedder", embedder),
            "decoder/phrase_mark": (
                "not trained with phrases",
                bool(retrieval.prefix_k and retrieval.chance),
            ),
        }

    was = meanings(earlier)
    return {path: pair[0] for path, pair in meanings(assets).items() if pair != was[path]}


def _tables(assets: Assets) -> dict[str, Rows]:
    settings, ids, time = assets.settings, assets.vocabulary.ids, assets.settings.time
    visual, images = (
        settings.model.queries or settings.images_per_segment,
        settings.images_per_segment,
    )
    # Text comes first and the tokenizer is the same, so an id below BOS keeps its meaning.
    tokens = [*range(ids.bos), "BOS", "EOS", *_time_meanings(settings)]
    offsets = range(1 - visual, time.window * visual)
    return {
        f"{TEXT}/embedding": Rows(tokens, "time tokens and unused ids"),
        f"{TEXT}/positions": Rows(range(assets.sizes.decoder.positions), "later positions"),
        "reducer/image_positions": Rows(
            [(n, images) for n in range(images)], "another number of images a segment"
        ),
        "segments/positions": Rows(
            [(n, time.segments) for n in range(time.segments)], "another number of segments"
        ),
        "segments/relative_bias": Rows([(n, visual) for n in offsets], "other distances", axis=1),
    }


def _time_meanings(settings: Settings) -> list[Hashable]:
    time = settings.time
    if settings.pretrain.stage == "captions":  # its one event always has the same two tokens
        return [None] * (time.bins + 1)
    if time.format == "video":
        return [("share of the video", Fraction(n, time.bins)) for n in range(time.bins + 1)]
    back = (StreamTime(time).edges[::-1] * time.frame_seconds).round(6).tolist()
    return list(itertools.pairwise(back))  # seconds before the segment's end
