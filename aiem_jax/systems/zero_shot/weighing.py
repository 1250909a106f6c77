"""Weighs the evidence for a writer's claims, to choose one and to score it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import expit

from aiem_jax.systems.zero_shot.claims import Claim

STILL = {"standing", "sitting", "lying", "gathered"}
GOING = {"walking", "running", "driving", "riding"}
SURE_WORD = -1.25  # a claim's `log_prob`
SEEN = -4.0  # SigLIP's logit

# A claim's support is the log-odds that the writer confirms it, and these.
SIGLIP_WEIGHT, WORD_WEIGHT = 0.1, 0.3  # of SigLIP's logit, and of the claim's `log_prob`
TRAVELS = 0.5  # is gained by a verb of going, where something was seen to travel
INFERRED = 0.6  # is lost by an action that may be a guess, and again if the writer was unsure
SHOWN = 0.6  # is gained instead by one that both models saw
EVEN_SUPPORT, SUPPORT_SPREAD = 0.4, 0.8  # at a score of 0.5, and the score's slope


class Evidence(NamedTuple):
    claim: Claim
    odds: float  # the writer's log-odds of "Yes" when it is asked whether the claim holds
    logit: float  # SigLIP's, for the claim and the span

    @property
    def shown(self) -> bool:
        """Both models saw it. Pressed for an action, a writer infers "cooking" from a kitchen."""
        if self.claim.verb == "driving":  # no picture tells that from being parked
            return False
        return self.logit > SEEN and (self.claim.volunteered or self.claim.verb == "holding")

    @property
    def sure(self) -> bool:
        return self.shown or self.claim.log_prob > SURE_WORD


def choose(candidates: Sequence[Evidence], travels: bool) -> tuple[Claim, float]:
    """The best claim and its score. Among those that are supported, one that tells more wins."""

    def merit(evidence: Evidence) -> float:
        support = _support(evidence, travels)
        return support + _telling(evidence) * (support > EVEN_SUPPORT)

    best = max(candidates, key=merit)
    return best.claim, float(expit((_support(best, travels) - EVEN_SUPPORT) / SUPPORT_SPREAD))


def _support(evidence: Evidence, travels: bool) -> float:
    claim = evidence.claim
    support = evidence.odds + SIGLIP_WEIGHT * evidence.logit + WORD_WEIGHT * claim.log_prob
    if claim.verb in GOING and travels:
        return support + TRAVELS
    if claim.verb in STILL | {"walking"}:
        return support
    if claim.verb == "holding":  # asked what is held, a writer always finds something
        return support if evidence.sure or claim.volunteered else -math.inf
    return support + (SHOWN if evidence.shown else -INFERRED * (2 - evidence.sure))


def _telling(evidence: Evidence) -> float:
    """Something moves in every span, so a posture says little. A lone verb is the last resort."""
    claim = evidence.claim
    if claim.action == claim.verb:
        return 0
    if claim.verb in GOING:
        return 2
    if claim.verb in STILL or not evidence.sure:
        return 1
    return 1.5 if claim.verb == "holding" else 3
