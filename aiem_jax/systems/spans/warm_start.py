"""Starts a span model from an earlier one, or from the decoder of a pretraining stage."""

from collections import Counter

import numpy as np
from etils import epath
from flax import traverse_util

from aiem_jax.nn.layers import Params
from aiem_jax.settings import Settings
from aiem_jax.systems import registry, warm_start
from aiem_jax.systems.spans.assets import Assets
from aiem_jax.systems.spans.settings import SpansSettings
from aiem_jax.systems.warm_start import LOADED, TEXT, Rows
from aiem_jax.text.tokens import TokenIds
from aiem_jax.train.mesh import place


class WarmStart:
    def __init__(self, settings: Settings, run: epath.Path) -> None:
        self.folder, self.run = warm_start.exported(settings.start.model), run
        stored = registry.load_assets(self.folder)
        self.tokenizer, self.earlier = stored.tokenizer, None
        if isinstance(stored.settings, SpansSettings):
            own = Assets.of(stored)
            self.ids, decoder = own.vocabulary.ids, own.decoder
            self.earlier = own if settings.start.parts == "all" else None
        else:
            self.ids, decoder = registry.system_class(stored.settings.system).text_decoder(stored)
        warm_start.require_same_decoder(self.folder, stored, decoder, settings)

    def load(self, fresh: Params, assets: Assets) -> Params:
        saved = registry.load_export(self.folder).params
        before, params = (traverse_util.flatten_dict(tree, sep="/") for tree in (saved, fresh))
        counts: Counter[tuple[str, str]] = Counter()
        for path, array in sorted(params.items()):
            loaded, cause = 0, "another shape"
            if not (self.earlier or path.startswith(TEXT)) or path not in before:
                cause = "not taken from the earlier model"
            elif path in (f"{TEXT}/embedding", f"{TEXT}/positions"):
                was, now = (Rows(range(len(table)), "") for table in (before[path], array))
                if path.endswith("embedding"):
                    was, now = _tokens(self.ids), _tokens(assets.vocabulary.ids)
                params[path], loaded = warm_start.shared_rows(before[path], was, array, now)
                cause = "new rows"
            elif before[path].shape == array.shape:
                params[path], loaded = place(np.asarray(before[path]), array.sharding), array.size
            part = TEXT if path.startswith(TEXT) else path.partition("/")[0]
            counts.update({(part, LOADED): loaded, (part, f"new: {cause}"): array.size - loaded})
        warm_start.report(self.folder, +counts, self.run)
        return traverse_util.unflatten_dict(params, sep="/")


def _tokens(ids: TokenIds) -> Rows:
    return Rows([*range(ids.bos), "BOS", "EOS", *[None] * ids.bins], "")
