"""The ActivityNet challenge's layout for predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

from aiem_jax.events import Event


def submission(predictions: Mapping[str, Sequence[Event]]) -> dict[str, Any]:
    """What `aiem score` and the official evaluators read, ready for `json.dumps`."""
    results = {
        video: [
            {
                "sentence": event.sentence,
                "timestamp": [float(event.start), float(event.end)],
                "score": float(event.score),
            }
            for event in events
        ]
        for video, events in predictions.items()
    }
    external = {"used": True, "details": "pretrained weights, as the model's config names them"}
    return {"version": "VERSION 1.0", "results": results, "external_data": external}
