"""The ways in which published evaluators differ."""

from dataclasses import dataclass

from aiem_jax.errors import AiemError

THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
MOST_PAIRED_PREDICTIONS = 1000  # the challenge reads no more of a video; SODA_c reads them all


@dataclass(frozen=True)
class Protocol:
    name: str
    summary: str
    garbage: str  # the reference of a prediction that overlaps nothing enough
    f1_per_video: bool
    soda_counts_missing: bool


_ALL = (
    Protocol(
        "default",
        "2021 challenge evaluator, F1 per video, missing videos score 0",
        garbage="qzxvjkwqpfhzxgv",  # 2021 draws a random word; any that matches nothing will do
        f1_per_video=True,
        soda_counts_missing=True,
    ),
    Protocol(
        "anet2018",
        "2018 challenge evaluator, F1 of the means, SODA_c over predicted videos",
        garbage="abc123!@#",
        f1_per_video=False,
        soda_counts_missing=False,
    ),
)
PROTOCOLS = {protocol.name: protocol for protocol in _ALL}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise AiemError(f"there is no protocol {name!r}: choose {' or '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
