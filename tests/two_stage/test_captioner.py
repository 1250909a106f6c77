"""What each switch lets a captioner see, and that its three ways of decoding agree."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from aiem_jax.text.tokens import TokenIds
from aiem_jax.two_stage.captioner import EventCaptioner
from aiem_jax.two_stage.contexts import Viewer
from aiem_jax.two_stage.decoder import sample_and_greedy
from aiem_jax.two_stage.feature_models import ContextLstm
from aiem_jax.two_stage.networks import stack
from aiem_jax.two_stage.segments import Segments
from aiem_jax.two_stage.settings import FEATURE_SETS, Captioner

IDS, LENGTH = TokenIds(6, 0), 5
MODEL = EventCaptioner(8, 8, IDS, 0.0)
SPANS = np.array([[2.0, 4.0], [10.0, 14.0], [20.0, 22.0]])  # the middle one is described
SETS = {name: np.random.default_rng(0).normal(size=(30, 3)) for name in FEATURE_SETS}
CHANGED_SEGMENT = {"before": 9, "after": 15, "far": 27, "earlier": 3, "later": 21, "inside": 11}


def drawn(model, *inputs):
    """Weights from NumPy, which saves compiling initialisers."""
    random = np.random.default_rng(1)
    shapes = nn.unbox(jax.eval_shape(model.init, jax.random.key(0), *inputs))
    return jax.tree.map(lambda a: random.normal(0, 0.5, a.shape).astype(np.float32), shapes)


def view(switches, change=None):
    sets = {name: rows.copy() for name, rows in SETS.items()}
    spans, edges, said = SPANS.copy(), np.arange(31.0), [np.array([1, 2], np.int32)]
    if change in CHANGED_SEGMENT:
        sets["basic"][CHANGED_SEGMENT[change]] *= -1
    elif change in FEATURE_SETS:
        sets[change][11] *= -1
    elif change == "said":
        said = [np.array([3], np.int32)]
    elif change == "no later":
        spans = spans[:2]
    elif (
        change == "place"
    ):  # the last segment lasts longer, so the event comes earlier in the video
        edges[-1] = 60
    viewer = Viewer(tuple(switches.split("+")), Captioner(attended=4, neighbours=2), LENGTH)
    return viewer.view(Segments(edges, sets), spans, 1, said)


@pytest.mark.parametrize(
    ("switch", "seen"),
    [
        ("basic", set()),
        ("object", {"object"}),
        ("semantic", {"semantic"}),
        ("segment", {"segment"}),
        ("location", {"place"}),
        ("local", {"before", "after"}),
        ("global", {"before", "after", "far", "earlier", "later", "place"}),
        ("uni", {"earlier"}),
        ("bi", {"earlier", "later", "no later"}),
        ("uni+sentence", {"earlier", "said"}),
        ("uni+sentence+location", {"earlier", "said", "place"}),
    ],
)
def test_a_switch_shows_the_model_its_context_and_nothing_else(switch, seen):
    changes = [*CHANGED_SEGMENT, *FEATURE_SETS[1:], "said", "no later", "place"]
    views = stack([view(f"basic+{switch}", change) for change in [None, *changes]])

    @jax.jit
    def first_word(variables):
        decoder = MODEL.apply(variables, views)
        return decoder.next_logits(decoder.start(1), np.full((len(views.inside), 1), IDS.bos))[0]

    usual, *others = np.asarray(first_word(drawn(MODEL, views)))
    moved = {
        c for c, logits in zip(changes, others, strict=True) if abs(logits - usual).max() > 1e-4
    }
    assert moved == seen | {"inside"}


def test_segment_context_carries_the_past_and_not_the_future():
    rows = np.stack([SETS["basic"][:6]] * 2).astype(np.float32)
    rows[1, 3] *= -1
    model = ContextLstm(8, 2, 0.0)
    usual, changed = np.asarray(jax.jit(model.apply)(drawn(model, rows), rows))
    assert (abs(usual - changed).max(1) > 1e-4).tolist() == [False] * 3 + [True] * 3


def test_searched_and_sampled_sentences_have_their_forced_probabilities(exact_products):
    views = stack([view("basic+local", change) for change in (None, "inside", "before", "after")])
    variables, words = drawn(MODEL, views), np.arange(IDS.size) < IDS.text
    # So that sentences go on, each word changes the next, and beams change places.
    variables["params"]["bias"][:] = -20 * ~words
    variables["params"]["from_word"] *= 10
    variables["params"]["output"][MODEL.width :] = 0

    @jax.jit
    def decode(variables):
        wide = MODEL.apply(variables, views, words, 4, LENGTH, 0, method="best")
        narrow = MODEL.apply(variables, views, words, 1, LENGTH, 0, method="best")
        decoder = MODEL.apply(variables, views)
        pairs = sample_and_greedy(decoder, words, IDS, LENGTH, jax.random.key(0))
        return (
            wide,
            narrow,
            pairs,
            MODEL.apply(variables, views, wide.tokens[:, 0], method="log_probs"),
        )

    wide, narrow, pairs, forced = jax.device_get(decode(variables))
    said = wide.log_probs[:, 0] != 0
    np.testing.assert_allclose(wide.log_probs[:, 0][said], forced[said], atol=1e-4)
    assert (wide.scores[:, 0] > narrow.scores[:, 0] + 1e-3).any()
    assert (np.where(pairs[:, 1] < 0, IDS.eos, pairs[:, 1]) == narrow.tokens[:, 0]).all()
    assert (pairs[:, 0] != pairs[:, 1]).any() and set(pairs.flat) <= {-1, IDS.eos, *range(6)}


@pytest.mark.parametrize("run", [1, 2])
def test_no_run_of_tokens_is_repeated_and_the_others_keep_their_probability(run, exact_products):
    views = stack([view("basic")])
    variables, words = drawn(MODEL, views), np.arange(IDS.size) < IDS.text
    variables["params"]["bias"][:] = -40 * ~words
    variables["params"]["bias"][2] = 20  # it would say nothing else

    @jax.jit
    def decode(variables):
        best = MODEL.apply(variables, views, words, 2, LENGTH, run, method="best")
        return best, MODEL.apply(variables, views, best.tokens[:, 0], method="log_probs")

    best, forced = jax.device_get(decode(variables))
    tokens = best.tokens[0, 0].tolist()
    assert len({tuple(tokens[at : at + run]) for at in range(LENGTH - run + 1)}) == LENGTH - run + 1
    assert tokens.count(2) == {1: 1, 2: 3}[run]
    np.testing.assert_allclose(best.log_probs[:, 0], forced, atol=1e-4)
