import pytest

from aiem_jax.online.spans.describing import stutters


@pytest.mark.parametrize(
    ("sentence", "count", "expected"),
    [
        ("A man in white and a man in white walk.", 3, True),
        ("A man and a man walk.", 3, False),
        ("A man and a man walk.", 2, True),
        ("go go go go", 0, False),
        ("go", 3, False),
    ],
)
def test_a_sentence_stutters_if_it_has_a_run_of_words_twice(sentence, count, expected):
    assert stutters(sentence, count) == expected
