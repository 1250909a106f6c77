import jax.numpy as jnp
import numpy as np
import pytest

from aiem_jax.decode.beam_search import beam_search
from aiem_jax.decode.calibration import calibrate, timing
from aiem_jax.decode.choosing import Hypothesis, Segment, choose
from aiem_jax.decode.consensus import Consensus
from aiem_jax.events import Event
from aiem_jax.metrics.blind import blind
from aiem_jax.settings import Decode, Settings

TRUE = np.array([[0, 10], [20, 30]])
SENTENCES = ["a cat sleeps", "a dog runs in a park", "a dog runs on a beach", "a dog swims far"]


def test_timing_minds_silence_repeats_and_loose_times():
    assert timing(TRUE, TRUE) == pytest.approx(1)
    assert timing(TRUE[:0], TRUE) == 0
    assert all(0 < timing(x, TRUE) < 0.95 for x in (TRUE[:1], np.r_[TRUE, TRUE], TRUE + 2))


def test_calibration_finds_the_threshold_and_leaves_the_users_value():
    spans, scores = np.r_[TRUE, [[40, 50]]], np.array([0.35, 0.25, 0.05])
    references = [{"a": [Event(*span, "x") for span in TRUE]}]
    choices = {"decode.silence": (0.5, 0.7, 0.77, 0.8, 0.9, 0.93, 0.99), "decode.nms": (0.3,)}

    def spans_at(settings):
        return {"a": spans[scores > 1 - settings.decode.silence]}

    best = calibrate(Settings(), choices, spans_at, references)
    assert best == {"decode.silence": 0.8, "decode.nms": 0.3}
    mine = Settings().override({"decode.silence": 0.5})
    assert calibrate(mine, choices, spans_at, references) == {"decode.nms": 0.3}


def test_a_small_change_of_the_scores_moves_the_threshold_only_a_little():
    choices, references = {"decode.silence": (0.3, 0.5, 0.7, 0.9)}, [{"a": []}]

    def threshold(second):
        merits = {0.3: 0.9, 0.5: second, 0.7: 1.0, 0.9: 1.0}

        def spans_at(settings):
            return {"a": merits[settings.decode.silence]}

        point = calibrate(Settings(), choices, spans_at, references, lambda merit, _: merit)
        return point["decode.silence"]

    thresholds = [threshold(second) for second in np.arange(0.85, 1.05, 0.002)]
    assert np.ptp(thresholds) > 0.3
    assert np.abs(np.diff(thresholds)).max() < 0.02


def test_the_consensus_is_the_central_sentence_unless_one_is_likely_word_for_word():
    consensus, votes = Consensus(SENTENCES), np.array([0.4, 0.2, 0.2, 0.2])
    assert consensus.best(SENTENCES, votes, 0 * votes) in (1, 2)
    assert consensus.best(SENTENCES, votes, votes) == 0


def test_of_two_spellings_the_consensus_says_the_likelier():
    spellings = ["add the salt to the bowl", "Add the salt to the bowl"]
    # The first is expected to agree more, but by no more than rounding could change.
    assert Consensus([]).best(spellings, np.array([0.5, 0.5 + 2e-6]), np.array([0, 1e-6])) == 1


def test_the_blind_baseline_tiles_each_video_with_the_typical_sentence():
    found = blind([Event(0, 10, text) for text in SENTENCES], {"long": 33, "short": 2})
    assert [(e.start, e.end) for e in found["long"]] == [(0, 11), (11, 22), (22, 33)]
    assert [(e.end, e.sentence[:10]) for e in found["short"]] == [(2, "a dog runs")]


@pytest.mark.parametrize(("penalty", "words"), [(0.0, 0), (1.0, 4)])
def test_length_normalisation_keeps_an_early_stop_from_winning(penalty, words):
    # Stopping at once has the probability 0.4, and four words have 0.6 x 0.8 ** 3 = 0.31.
    stops = jnp.array([0.4, 0.2, 0.2, 0.2, 0.999, 0.999])

    def step(cache, tokens, position, ancestry):
        probabilities = jnp.array([1 - stops[position], stops[position], 1e-9])
        return jnp.broadcast_to(jnp.log(probabilities), (*tokens.shape, 3)), cache

    found = beam_search(
        *(step, (), lambda *_: True, jnp.ones(1, bool)),
        bos=2,
        eos=1,
        beams=2,
        length=6,
        finish_all=False,
        length_penalty=penalty,
    )
    assert (found.tokens[0, 0] == 0).sum() == words


def test_evidence_that_passes_the_threshold_in_no_segment_adds_up_to_one_event():
    def segment(end, probability):
        beam = Hypothesis([Event(end - 1, end, "a")], 0.0, 4)
        return Segment(end - 2, end, probability, [beam], np.linspace(1, end - 1, 9))

    segments = [segment(2 * n, p) for n, p in enumerate([0.01, 0.2, 0.25, 0.2, 0.1, 0.01], 1)]
    assert choose(segments, Decode()) == []
    assert choose(segments, Decode(accumulate=True)) == [Event(7, 8, "a")]
    assert choose(segments, Decode(accumulate=True, start_quantile=0.5)) == [Event(4, 8, "a")]
