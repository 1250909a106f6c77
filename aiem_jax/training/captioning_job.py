"""Training AIEM on annotated videos, as a job for the loop."""

from collections.abc import Callable, Iterator

import jax
from jax.sharding import Mesh

from aiem_jax.data.batches import batches
from aiem_jax.data.examples import Examples
from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Prepared
from aiem_jax.inference.evaluation import caption_each, score_once
from aiem_jax.inference.trained import TrainedModel
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.models import flops, sizing
from aiem_jax.models.batch import Batch
from aiem_jax.models.layers import Params
from aiem_jax.models.weight_import import load_vit
from aiem_jax.training.mesh import place
from aiem_jax.training.objective import Captioning, Frozen


class CaptioningJob:
    def __init__(self, prepared: Prepared, scorer: Scorer) -> None:
        self.prepared, self.assets, self.scorer = prepared, prepared.assets, scorer
        self.settings = settings = prepared.assets.settings
        self.validates = bool(prepared.references)
        vit_spec, self.vit_params = None, None
        if not (settings.data.store_tokens or self.assets.reads.features):
            vit_spec, self.vit_params = load_vit(settings.vision.name, settings.image_size)
        self.objective = Captioning(self.assets.model(), vit_spec)

    def frozen(self, mesh: Mesh) -> Frozen:
        frozen = Frozen(self.assets.phrase_index(self.prepared.numbers), self.vit_params)
        return place(*self.objective.arrange(frozen, mesh))

    def starting_params(self, fresh: Params) -> Params:
        if not self.settings.decoder.name:
            return fresh
        tower = sizing.pretrained_decoder(self.settings, self.assets.sizes.decoder)
        layout = jax.tree.map(lambda array: array.sharding, fresh["decoder"]["text"])
        return {**fresh, "decoder": {**fresh["decoder"], "text": place(tower, layout)}}

    def batches(self, positions: Positions) -> Iterator[Batch]:
        from aiem_jax.data import tasks  # imports TensorFlow

        prepared, sizes = self.prepared, self.assets.sizes
        examples = Examples(self.settings, self.assets.vocabulary)
        mixture = tasks.register(prepared.records, examples, sizes.packed_length, positions)
        located = (
            (prepared.entries[name], prepared.numbers[name], example)
            for name, example in tasks.read(mixture)
        )
        return batches(located, len(positions.slots), prepared.tokens, sizes)

    def flops(self, tokens: float) -> float:
        settings, size = self.settings, self.settings.train.batch_size
        work = flops.train_flops(settings, self.assets.sizes, tokens / size)
        if self.objective.vit_spec:
            work += (
                settings.time.segments
                * settings.images_per_segment
                * flops.vit_flops(self.objective.vit_spec)
            )
        return size * work

    def validate(self, params: Params, stop: Callable[[], bool]) -> dict[str, float] | None:
        prepared = self.prepared
        model = TrainedModel(self.assets, params, retrieves=self.settings.retrieval.chance > 0)
        names = sorted({name for videos in prepared.references for name in videos})

        def caption(name: str) -> list:
            entry = prepared.entries[name]
            return model.caption_footage(prepared.tokens.footage(entry), entry.duration)

        predictions, problems = caption_each(names, caption, stop)
        if len(predictions) + len(problems) < len(names):
            return None
        return score_once(self.scorer, predictions, prepared.references)
