"""The known backbones, by the `model_type` of their config.json."""

from aiem_jax.backbones.backbone import Backbone
from aiem_jax.backbones.bert import BertBackbone
from aiem_jax.backbones.clip import ClipBackbone
from aiem_jax.backbones.dinov2 import Dinov2Backbone
from aiem_jax.backbones.llama import LlamaBackbone
from aiem_jax.backbones.siglip import SiglipBackbone
from aiem_jax.backbones.smolvlm import SmolVlmBackbone
from aiem_jax.errors import AiemError

BUILT_IN = {
    backbone.family: backbone
    for backbone in (
        ClipBackbone(),
        SiglipBackbone(),
        Dinov2Backbone(),
        BertBackbone(),
        LlamaBackbone(),
        SmolVlmBackbone(),
    )
}
_added: dict[str, Backbone] = {}


def register_backbone(backbone: Backbone) -> None:
    """Adds a family, or replaces one that was added. A config file can call it."""
    if backbone.family in BUILT_IN:  # stored tokens and exports would silently change meaning
        raise AiemError(f"the backbone {backbone.family} is built in: give yours another family")
    _added[backbone.family] = backbone


def backbone_of(family: str) -> Backbone:
    known = BUILT_IN | _added
    if family not in known:
        raise AiemError(
            f"there is no backbone for {family} models, only for {', '.join(known)}. If it is your "
            "own, pass the file that registers it with --code"
        )
    return known[family]
