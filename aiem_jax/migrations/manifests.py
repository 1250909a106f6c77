"""Brings what earlier releases stored up to today's formats. This is for the manifests.

A config key that a stored file lacks takes its default. So a new key whose default changes what an
old model does needs a line here, and so does a key that is renamed or removed.
"""

from collections.abc import Callable
from typing import Any

Manifest = dict[str, Any]

FORMER_NAMES = {"two-stage model": "AIEM model"}
AIDS = {"similarity_lags": 0, "point_at_frames": False, "read_spans": False}  # see aids.py
MOST_LOOKAHEAD_2 = 16  # frames; a longer delay was cut to this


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


def _settings_2(settings: Manifest) -> Manifest:
    """Version 2 had three online systems, and each ignored some keys."""
    model = {name: value for name, value in settings["model"].items() if name not in AIDS}
    aids = {name: settings["model"].get(name, default) for name, default in AIDS.items()}
    system, settings = settings.get("system"), settings | {"model": model}
    if system == "two_stage":
        return settings
    settings |= {"system": "online"}
    if system in ("spans", "spans_vlm"):
        return _span_settings_2(settings)
    is_aided = aids["similarity_lags"] or aids["point_at_frames"]
    if is_aided and settings.get("pretrain", {}).get("stage") != "captions":
        return settings | {"model": model | {"module": "aids"}, "aids": aids}
    return settings


def _span_settings_2(settings: Manifest) -> Manifest:
    time, spans, retrieval = settings["time"], settings["spans"], settings["retrieval"]
    size, k = time["frames_per_segment"], max(retrieval["prefix_k"], retrieval["fusion_k"])
    longest_delay = (MOST_LOOKAHEAD_2 + size - 1) * time["segment_seconds"] / size
    delay = min(spans["delay_seconds"], longest_delay)
    return settings | {
        "model": settings["model"] | {"head": "spans", "queries": 0, "segment_layers": 0},
        "spans": spans | {"delay_seconds": delay, "most_labels": 0},
        "retrieval": retrieval | {"prefix_k": 0, "fusion_k": k},
        # Every sentence was ranked, and each had the vote that it earned.
        "ranking": {"shortlist": 10**9, "evenness": 0.0, "repeated_words": 0},
        "data": settings["data"] | {"store_tokens": True},
    }


def _model_2(manifest: Manifest) -> Manifest:
    settings, facts = _settings_2(manifest["settings"]), manifest["facts"]
    if settings["model"].get("head") == "spans":
        facts = facts | {"patches": [], "language_model": "", "labels": []}
    return manifest | {"settings": settings, "facts": facts}


def _run_2(manifest: Manifest) -> Manifest:
    return manifest | {"settings": _settings_2(manifest["settings"])}


# From each version of a format to the next.
UPGRADES: dict[tuple[str, int], Callable[[Manifest], Manifest]] = {
    ("AIEM model", 1): _model_1,
    ("training run", 1): _run_1,
    ("AIEM model", 2): _model_2,
    ("training run", 2): _run_2,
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


def upgraded(manifest: Manifest) -> Manifest:
    """`format_version` stays as it was stored, for readers whose other files differ by version."""
    kind = str(manifest.get("format"))
    kind, version = FORMER_NAMES.get(kind, kind), manifest.get("format_version")
    while (kind, version) in UPGRADES:
        manifest, version = UPGRADES[kind, version](manifest), version + 1  # type: ignore[index, operator]
    return manifest | {"format": kind}
