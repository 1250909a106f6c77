"""Names the keys that a user has set, and that this run's inputs or other keys leave unread.

A key of a part that the model lacks is refused instead (see `Key.needs`). These only get a warning,
since one config may serve both videos and features, or all rows of a sweep.
"""

import logging

from aiem_jax.data.prepare import Dataset, Images
from aiem_jax.data.splits import Inputs
from aiem_jax.settings import Settings

_OF_STREAMS = ("time.segment_seconds", "time.window", "time.horizon_seconds")
_OF_FITTING = ("time.fit_window", "time.frames_an_event")
_OF_FEATURES = ("data.features_per_second", "data.feature_rows")
_OF_HEARING = ("writer.text_tokens", "writer.phrases")

log = logging.getLogger(__name__)


def warn_of_idle_keys(settings: Settings, dataset: Dataset | Images) -> None:
    inputs = dataset.inputs if isinstance(dataset, Dataset) else Inputs("")
    lacks_pictures = inputs.videos is None
    is_alone = settings.pretrain.stage == "none" and not settings.start.model
    # Whether it holds, how it is said, and the starts of the keys that it leaves unread.
    causes = [
        (lacks_pictures, "on feature files" if inputs.features else "on speech", ("vision.",)),
        (lacks_pictures and not inputs.has_speech, "on feature files", ("writer.",)),
        (not inputs.features, "without feature files", _OF_FEATURES),
        (not inputs.speech, "without --speech", ("speech.", *_OF_HEARING)),
        (settings.time.format == "video", "with time.format=video", _OF_STREAMS + _OF_FITTING),
        (not settings.retrieval.k, "without retrieval", ("ranking.",)),
        (not settings.retrieval.prefix_k, "with retrieval.prefix_k=0", ("retrieval.phrase_",)),
        (bool(settings.decoder.name), "with decoder.name", ("decoder.vocabulary_size",)),
        (is_alone, "without pretraining or start.model", ("pretrain.", "start.")),
    ]
    keys = settings.described()
    changed = [n for n in settings.explicit if n in keys and keys[n].value != keys[n].default]
    for holds, cause, starts in causes:
        if holds and (idle := [name for name in changed if name.startswith(starts)]):
            log.warning("These keys change nothing %s: %s", cause, ", ".join(idle))
