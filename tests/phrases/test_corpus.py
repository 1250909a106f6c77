from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.phrases.corpus import Phrase, collect


def test_same_words_merge_under_the_commonest_spelling():
    written = [("a", ["Up picking ball."]), ("b", ["picking up ball"]), ("b", ["picking  up ball"])]
    assert collect(written) == [Phrase("picking up ball", 3, None)]


def test_a_phrase_of_one_video_names_it():
    written = [("a", ["mine", "ours"]), ("a", ["mine"]), ("b", ["ours"]), ("a", ["ours"])]
    assert collect(written) == [Phrase("ours", 3, None), Phrase("mine", 2, "a")]
    assert collect(written, most=1) == [Phrase("ours", 3, None)]


def test_one_youtube_video_in_two_data_sets_is_one_video():
    assert collect([("v_abcdefghijk", ["x"]), ("abcdefghijk", ["x"])])[0].video == "abcdefghijk"


def test_listed_phrases_outlast_frequent_ones_and_belong_to_no_video():
    written = [("a", ["common"])] * 3 + [("a", ["rare"])]
    assert collect(written, 2, ["new", "rare"]) == [Phrase("new", 1, None), Phrase("rare", 2, None)]


_PAIRS = st.tuples(st.sampled_from(["a", "b", None]), st.lists(st.text("xy Z", max_size=4)))


@given(st.lists(_PAIRS), st.randoms())
def test_the_order_of_captions_does_not_matter(written, random):
    assert collect(random.sample(written, len(written)), 5) == collect(written, 5)
