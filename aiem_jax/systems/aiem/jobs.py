"""Training AIEM on annotated videos or on captioned images, as jobs for the loop."""

from collections.abc import Callable, Iterator

from jax.sharding import Mesh

from aiem_jax.backbones.pretrained import load_vit
from aiem_jax.data.order import Positions
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.systems.aiem import flops
from aiem_jax.systems.aiem.assets import Assets
from aiem_jax.systems.aiem.batch import Batch
from aiem_jax.systems.aiem.objective import Captioning, Frozen
from aiem_jax.systems.aiem.prepare import Prepared
from aiem_jax.systems.aiem.prepare_images import PreparedImages
from aiem_jax.systems.aiem.validation import Validation
from aiem_jax.systems.aiem.warm_start import WarmStart
from aiem_jax.systems.text_decoder import with_pretrained_decoder
from aiem_jax.train import logs
from aiem_jax.train.mesh import place


class ModelJob:
    """What does not depend on where the batches come from."""

    def __init__(self, assets: Assets, numbers: dict[str, int], start: WarmStart | None) -> None:
        self.assets, self.numbers, self.start = assets, numbers, start
        self.settings = settings = assets.settings
        vit_spec, self.vit_params = None, None
        if not (settings.data.store_tokens or assets.reads.features):
            vit_spec, self.vit_params = load_vit(settings.vision.name, settings.image_size)
        self.objective = Captioning(assets.model(), vit_spec)

    def frozen(self, mesh: Mesh) -> Frozen:
        frozen = Frozen(self.assets.phrase_index(self.numbers), self.vit_params)
        return place(*self.objective.arrange(frozen, mesh))

    def starting_params(self, fresh: Params) -> Params:
        fresh = with_pretrained_decoder(fresh, self.settings, self.assets.sizes.decoder)
        return self.start.load(fresh, self.assets) if self.start else fresh

    def flops(self, tokens: float) -> float:
        return flops.step_flops(self.settings, self.assets.sizes, tokens, self.objective.vit_spec)


class CaptioningJob(ModelJob):
    spare_bytes = 0  # of each device's memory, as the loop finds them

    def __init__(self, prepared: Prepared, scorer: Scorer, start: WarmStart | None = None) -> None:
        super().__init__(prepared.assets, prepared.numbers, start)
        self.prepared, self.scorer = prepared, scorer
        self.validates = bool(prepared.references)
        if self.validates:
            scorer.expect(prepared.sentences)

    def batches(self, positions: Positions) -> Iterator[Batch]:
        return self.prepared.batches(positions, self.spare_bytes)

    def validate(
        self, params: Params, stop: Callable[[], bool], retrieve: bool = True
    ) -> logs.Validation | None:
        return Validation(self.prepared, self.scorer, stop).run(params, retrieve)


class PretrainingJob(ModelJob):
    validates = False

    def __init__(self, prepared: PreparedImages, start: WarmStart | None = None) -> None:
        super().__init__(prepared.assets, {}, start)
        self.videos = prepared.videos

    def batches(self, positions: Positions) -> Iterator[Batch]:
        return self.videos.batches(positions)

    def validate(self, params: Params, stop: Callable[[], bool]) -> logs.Validation | None:
        raise TypeError("pretraining has no validation set")
