import pytest

from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.metrics.comparison import Difference, compare
from aiem_jax.metrics.scorer import score

HIT = [Event(0, 10, "a b c d")]


def right_on(videos, protocol="default"):
    references = [{str(video): HIT for video in range(100)}]
    return score({str(video): HIT for video in videos}, references, protocol, meteor=False)


def starred(comparison):
    return {line.split()[0] for line in comparison.to_text().splitlines() if line.endswith("*")}


@pytest.mark.parametrize("protocol", ["default", "anet2018"])
def test_the_interval_is_that_of_the_paired_differences(protocol):
    # The systems differ on a tenth of the videos: Binomial(100, 0.1) has 95% within 5 to 16.
    f1 = compare(right_on(range(60), protocol), right_on(range(50), protocol)).differences["f1"]
    assert f1.difference == pytest.approx(10)
    assert (f1.low, f1.high) == pytest.approx((5, 16), abs=1)


def test_a_system_does_not_differ_from_itself():
    scores = right_on(range(50))
    assert set(compare(scores, scores).differences.values()) == {Difference(0, 0, 0)}


def test_only_a_difference_that_shows_is_starred():
    references = [{"video": HIT}]
    close, far = (
        score({"video": [Event(0, 10, sentence)]}, references, meteor=False)
        for sentence in ("a x y z", "w x y z")
    )
    comparison = compare(close, far)
    assert 0 < comparison.differences["bleu4"].low < 1e-3
    assert "BLEU-4" not in starred(comparison)
    assert "F1" in starred(compare(right_on(range(60)), right_on(range(50))))


def test_protocols_cannot_be_mixed():
    with pytest.raises(AiemError, match="same protocol"):
        compare(right_on([0]), right_on([0], "anet2018"))
