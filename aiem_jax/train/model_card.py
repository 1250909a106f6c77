"""The README.md of an export, in the form that the Hugging Face hub shows."""

from collections.abc import Mapping

from aiem_jax import __version__, extensions
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.settings import Settings

HEADER = """\
---
library_name: aiem-jax
pipeline_tag: video-text-to-text
tags: [dense-video-captioning, jax]
---

# A dense video captioner

It finds the events in a video, and gives each a start, an end and a sentence.
It was exported by aiem-jax {version}, and `model.json` has all of its settings.
"""


def model_card(
    settings: Settings,
    reads: InputSpec,
    phrases: int,
    scores: Mapping[str, float] | None,
    more: Mapping[str, str],
) -> str:
    """`more` are the system's own lines, by their labels."""
    widths = ", ".join(map(str, reads.stream_widths))
    kinds = [
        "video files" * (not reads.features),
        f"feature streams of width {widths}" * bool(widths),
        "speech" * bool(reads.speech_width),
    ]
    facts = {
        "System": f"`{settings.system}`",
        "Preset": f"`{settings.preset}`" if settings.preset else "",
        "Reads": "; ".join(filter(None, kinds)),
        "Phrases": f"{phrases:,}" if phrases else "",
        **more,
    }
    call = f'caption("video.mp4"{", features=paths" * bool(widths)})'
    if reads.features and widths:
        call = "caption_features(paths, duration)"
    parts = [
        HEADER.format(version=__version__),
        "".join(f"- {name}: {value}\n" for name, value in facts.items() if value),
        "## Use\n\n```python\nfrom aiem_jax import Captioner\n\n"
        f'events = Captioner.load("this folder, or hf://OWNER/NAME").{call}\n```\n',
    ]
    if extensions.needs_code(settings):
        parts.append(
            "It needs code of its author's, whose file you pass as `code`. "
            "Read that file before you run it.\n"
        )
    if scores:
        rows = "".join(f"| {name} | {value:.1f} |\n" for name, value in scores.items())
        parts.append(
            "## Validation\n\nThese videos also chose the checkpoint and its operating point, so "
            f"expect less on new ones.\n\n| Score | Value |\n|---|---|\n{rows}"
        )
    else:
        parts.append("## Validation\n\nThese weights were not validated.\n")
    parts.append(
        "## Limits\n\nIt describes videos like those that it was trained on, in the words of their "
        "captions. Its vocabulary and any phrases come from those captions, so whoever has this "
        "folder can read them.\n"
    )
    return "\n".join(parts)
