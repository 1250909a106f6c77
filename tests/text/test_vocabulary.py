import pytest
import transformers
from tokenizers import pre_tokenizers

from aiem_jax.text.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def clip():
    """CLIP's own rules for splitting and decoding, over single letters."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*letters, *(f"{a}</w>" for a in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({token: n for n, token in enumerate(tokens)}, [])
    return Vocabulary(tokenizer.backend_tokenizer.to_str(), 0)


@pytest.mark.parametrize(
    "text",
    [
        "bake at 350 degrees, then add 1/2 cup.",
        "the man's t-shirt doesn't fit, and they're done!",
        "add 2 1/2 cups and 1.5 tbsp (or 10%) for 10-15 minutes",
        "heat to 180°c at 10:30 on the 3rd, for $1,000",
        'she says "stop" at six o\'clock and/or later',
        "the dogs' bowl holds jalapeños",
        "cut 2 3 inch pieces from 23 sticks, and open 1 15 oz can",
        "count 1 2 3, then 10, 200 at step 4. 5 more follow",
    ],
)
def test_clips_tokens_read_back_as_people_write(clip, text):
    assert clip.decode(clip.encode(text)) == text


def test_a_tokenizer_that_keeps_spaces_is_left_alone():
    text = "1 2 3 , go - now </w>"
    vocabulary = Vocabulary.learn([text], 300, 0)
    assert vocabulary.decode(vocabulary.encode(text)) == text
