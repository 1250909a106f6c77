"""Brings what earlier releases stored up to today's formats. Every manifest is read through here.

A config key that a stored file lacks takes its default. So a new key whose default changes what an
old model does needs a line here, and so does a key that is renamed or removed.
"""

from collections.abc import Callable
from typing import Any

Manifest = dict[str, Any]

FORMER_NAMES = {"two-stage model": "AIEM model"}


def _settings_1(settings: Manifest) -> Manifest:
    return settings | {
        "preset": None,  # it was not recorded
        "data": settings["data"] | {"hold_out": 0.0},
        "decode": settings["decode"] | {"length_penalty": 0.0},
    }


def _model_1(manifest: Manifest) -> Manifest:
    """Version 1 had a format for each system, and did not list its files."""
    settings = manifest["settings"]
    retrieval, has_sizes = settings["retrieval"], "sizes" in manifest
    retrieves = has_sizes and bool(retrieval["prefix_k"] or retrieval["fusion_k"])
    features = not manifest["reads"]["vit_identity"]
    mapped = retrieves and (features or retrieval["embedder"] != settings["vision"]["name"])
    return manifest | {
        "settings": _settings_1(settings),
        "facts": manifest["sizes" if has_sizes else "facts"],
        "phrases": retrieves,
        "arrays": ["retrieval_map"] if mapped else [],
    }


def _run_1(manifest: Manifest) -> Manifest:
    return manifest | {"settings": _settings_1(manifest["settings"])}


# From each version of a format to the next. A version whose manifest reads as it is needs none.
UPGRADES: dict[tuple[str, int], Callable[[Manifest], Manifest]] = {
    ("AIEM model", 1): _model_1,
    ("training run", 1): _run_1,
}


def stage_values(settings: Manifest) -> list[Any]:
    """The values by which earlier releases named a stage's folder, from the flat settings."""
    keys = (
        *("seed", "vision.frame_size", "data.repeats", "data.features_per_second"),
        *("time.segment_seconds", "time.frames_per_segment", "time.segments"),
        *("train.steps", "train.learning_rate", "train.batch_size", "train.warmup_steps"),
        *("train.schedule", "train.weight_decay", "train.clip_norm"),
        *("two_stage.split", "two_stage.object_streams", "two_stage.dropout"),
    )
    return [settings[key] for key in keys]


def kind_of(manifest: Manifest) -> str:
    name = str(manifest.get("format"))
    return FORMER_NAMES.get(name, name)


def upgraded(manifest: Manifest, version: int) -> Manifest:
    """`format_version` stays as it was stored, for readers whose other files differ by version."""
    for stored in range(int(manifest["format_version"]), version):
        manifest = UPGRADES.get((kind_of(manifest), stored), dict)(manifest)
    return manifest
