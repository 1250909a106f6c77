"""Dense video captioning in JAX: video in, timed sentences out, live.

These are the public names; docs/api.md describes them. Each is imported on first use, so that
scoring and `aiem --help` never load JAX.
"""

import importlib
from typing import Any

__version__ = "0.3.0"

# By topic, then by module. docs/generate.py writes them to __init__.pyi, for type checkers.
PUBLIC = {
    "Captioning": {
        "captioner": ["Captioner"],
        "speech.transcriber": ["Transcriber"],
        "events": ["Event"],
        "errors": ["AiemError"],
    },
    "Configs": {
        "config": ["default_config", "load_config", "load_settings", "toy_config"],
        "settings": ["Settings"],
    },
    "Data and scores": {
        "data.prepare": ["Dataset"],
        "data.splits": ["Inputs"],
        "data.annotations": ["read_annotations"],
        "data.toy_features": ["write_toy_dataset"],
        "metrics.scorer": ["Scorer"],
    },
    "Training": {
        "systems.runs": ["train_model", "export_run", "start_run"],
        "train.driver": ["Run"],
        "train.loop": ["Job"],
        "train.logs": ["Validation"],
        "train.step": ["Loss", "make_optimizer"],
    },
    "Sharding": {
        "train.mesh": ["make_mesh", "shardings"],
        "nn.sharding": ["on_mesh"],
    },
    "The paper's model": {
        "online.time_tokens.model": ["Aiem", "Clip", "TextDecoder", "Cache"],
        "online.reducer": ["TokenReducer"],
        "online.trunk": ["SegmentTransformer", "Memory"],
        "online.time_tokens.objective": ["Captioning", "Prediction"],
        "nn.layers": ["Transformer", "StackSpec"],
        "nn.vit": ["Vit", "VitSpec"],
        "nn.text": ["TextSpec"],
        "nn.runtime": ["Runtime"],
    },
    "The span model": {
        "data.streams": ["Stream"],
        "online.spans.finder": ["SpanFinder"],
        "online.trunk": ["Frames"],
        "online.spans.head": ["Head", "SpanHead", "Targets"],
        "online.spans.decoder": ["SpanDecoder", "Prompt", "SpanPrefix"],
    },
    "Writers": {
        "decode.local_writer": ["LocalWriter"],
        "decode.server_writer": ["ServerWriter"],
    },
    "Your own code": {
        "extensions": [
            "register_loss",
            "register_module",
            "register_part",
            "register_system",
            "register_writer",
            "MetricWriter",
        ],
        "backbones.families": ["register_backbone"],
        "backbones.backbone": ["Backbone"],
        "backbones.tensors": ["Tensors"],
    },
    "Your own system": {
        "train.system": ["System", "Prepared", "Checkpoint", "Model", "Values"],
        "train.loop": ["Loop"],
        "train.step": ["Objective"],
        "train.stage": ["Stage", "FurtherEncoder"],
        "train.model_folder": ["StoredAssets", "Export"],
        "data.prepare": ["Gathered", "Images"],
        "data.splits": ["Item", "AnnotationFile"],
        "data.order": ["Positions"],
        "data.input_spec": ["InputSpec"],
        "data.store.token_store": ["TokenStore", "Entry"],
        "data.visual_tokens": ["VisualTokens"],
    },
    "Other types in signatures": {
        "annotations.records": ["AnnotatedVideo"],
        "backbones.backbone": ["Config"],
        "backbones.tensors": ["BlockNames"],
        "captioner": ["Paths"],
        "data.store.arrays": ["Shapes"],
        "data.transcripts": ["Transcript"],
        "decode.beam_search": ["Beams"],
        "decode.writer": ["Question", "Sentence", "Sight"],
        "keys": ["Key", "Invalidates"],
        "media.pictures": ["Display"],
        "media.sound": ["Sound"],
        "media.sources": ["Source"],
        "media.video": ["Video"],
        "metrics.scores": ["Scores"],
        "metrics.videos": ["Captions"],
        "nn.layers": ["Params", "KeyValues", "LlamaStackSpec"],
        "nn.vision_language": ["VisionLanguageSpec"],
        "online.reducer": ["Array"],
        "online.spans.copying": ["SpokenKeys"],
        "online.time_tokens.batch": ["Batch"],
        "online.time_tokens.configured": ["ConfiguredModel", "Sizes"],
        "online.time_tokens.model": ["Prefix"],
        "online.time_tokens.objective": ["Frozen"],
        "phrases.answers": ["Answer"],
        "phrases.corpus": ["Phrase"],
        "speech.stream": ["SpeechStream"],
        "speech.words": ["Words"],
        "systems.joining": ["Spoken"],
        "phrases.retrieval": ["PhraseIndex", "Retrieved"],
        "phrases.table": ["PhraseTable"],
        "platform.devices": ["Device"],
        "platform.files": ["PathLike"],
        "settings": ["Train"],
        "text.packing": ["Balanced"],
        "text.tokens": ["Packed", "TokenIds"],
    },
}
_HOMES = {name: home for topic in PUBLIC.values() for home in topic for name in topic[home]}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
