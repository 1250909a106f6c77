"""Weighs the evidence for a writer's claims, to choose one and to score it."""

from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import expit

from aiem_jax.zero_shot.claims import Claim

STILL = {"standing", "sitting", "lying", "gathered"}
GOING = {"walking", "running", "driving", "riding"}

# A logistic regression for "the claim is true", fitted to 181 model-labelled claims.
PRIOR, ODDS_WEIGHT, SIGLIP_WEIGHT, WORD_WEIGHT, PLAIN_WEIGHT = 1.3, 0.5, 0.1, 1.4, 1.5
TELLING_WEIGHT = 1.5  # the log-odds that are given up for a claim that tells one rank more


class Evidence(NamedTuple):
    claim: Claim
    odds: float  # the writer's log-odds of "Yes" when it is asked whether the claim holds
    logit: float  # SigLIP's, for the claim and the span


def choose(candidates: Sequence[Evidence], travels: bool) -> tuple[Claim, float]:
    """The best claim and its chance of being true. Among likely ones, one that tells more wins."""

    def merit(evidence: Evidence) -> float:
        support = _support(evidence, travels)
        return support + TELLING_WEIGHT * _telling(evidence.claim) * (support > 0)

    best = max(candidates, key=merit)
    return best.claim, float(expit(_support(best, travels)))


def _support(evidence: Evidence, travels: bool) -> float:
    """The log-odds that the claim is true."""
    claim = evidence.claim
    # A posture is plain to see, whereas a writer infers "cooking" from a kitchen.
    plain = claim.verb in STILL | (GOING if travels else {"walking"})
    return (
        PRIOR
        + ODDS_WEIGHT * evidence.odds
        + SIGLIP_WEIGHT * evidence.logit
        + WORD_WEIGHT * claim.log_prob
        + PLAIN_WEIGHT * plain
    )


def _telling(claim: Claim) -> int:
    """Something moves in every span, so a posture says little. A lone verb is the last resort."""
    if claim.action == claim.verb:
        return 0
    if claim.verb in STILL:
        return 1
    return 2 if claim.verb in GOING | {"holding"} else 3
