"""The ways in which published evaluators differ.

The default protocol reads every prediction. The ActivityNet protocols read only a video's first
1,000, except in SODA_c. `anet2021` differs from the default only in that. The 2018 evaluator has a
fixed garbage word, which lowers METEOR.
"""

from dataclasses import dataclass, replace

from aiem_jax.errors import AiemError

THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
CHALLENGE_PREDICTIONS = 1000  # the challenge's evaluators read no more of a video


@dataclass(frozen=True)
class Protocol:
    name: str
    summary: str
    garbage: str  # the reference of a prediction that overlaps nothing enough
    f1_per_video: bool
    soda_counts_missing: bool
    most_predictions: int | None = None  # of a video, in all scores but SODA_c and diversity


_DEFAULT = Protocol(
    "default",
    "2021 challenge evaluator on all predictions, F1 per video, missing videos score 0",
    garbage="qzxvjkwqpfhzxgv",  # 2021 draws a random word; any that matches nothing will do
    f1_per_video=True,
    soda_counts_missing=True,
)
_ALL = (
    _DEFAULT,
    replace(
        _DEFAULT,
        name="anet2021",
        summary="as the default, on each video's first 1,000 predictions",
        most_predictions=CHALLENGE_PREDICTIONS,
    ),
    Protocol(
        "anet2018",
        "2018 challenge evaluator, F1 of the means, SODA_c over predicted videos",
        garbage="abc123!@#",
        f1_per_video=False,
        soda_counts_missing=False,
        most_predictions=CHALLENGE_PREDICTIONS,
    ),
)
PROTOCOLS = {protocol.name: protocol for protocol in _ALL}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise AiemError(f"there is no protocol {name!r}: choose one of {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
