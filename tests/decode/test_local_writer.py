import jax
import numpy as np
import pytest

from aiem_jax.decode import local_writer
from aiem_jax.decode.local_writer import LocalWriter
from aiem_jax.decode.writer import Question
from aiem_jax.errors import AiemError
from aiem_jax.nn.runtime import Runtime

QUESTION = "is the light red"
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 24, 40, 3), np.uint8)

pytestmark = pytest.mark.usefixtures("exact_products")


@pytest.fixture(scope="module")
def writer(tiny_writer):
    return LocalWriter.load(tiny_writer, Runtime())


@pytest.fixture(scope="module")
def tokens(writer):
    return writer.encode(FRAMES)


@pytest.fixture(scope="module")
def next_log_probs(writer, tokens):
    """After the prompt for the first frame and some more ids, with no cache."""
    forced = jax.jit(lambda *x: writer.decoder.apply(*x, last=1, method="teacher_forced"))

    def after(more, start=""):
        ids = writer.chat.prompt(QUESTION, 1, start) + more
        padded = np.array([[-1] * (64 - len(ids)) + ids])
        return np.asarray(jax.nn.log_softmax(forced(writer.variables, padded, tokens[:1])[0, 0]))

    return after


def test_the_cached_search_writes_what_the_plain_model_would(writer, next_log_probs):
    ids, total = [], 0.0
    for _ in range(5):
        log_probs = next_log_probs(ids, "the light")
        ids, total = [*ids, int(log_probs.argmax())], total + log_probs.max()
    [sentence] = writer.write(FRAMES[:1], QUESTION, start="the light", max_tokens=5)
    assert sentence.text == writer.chat.text(writer.chat.answer("the light") + ids)
    assert sentence[1:4] == (pytest.approx(total, abs=1e-4), 5, False)


def test_any_stop_ends_the_sentence(writer, next_log_probs, monkeypatch):
    first = int(next_log_probs([]).argmax())
    second = next_log_probs([first])
    assert second.argmax() != first
    monkeypatch.setattr(writer, "stops", (writer.chat.end, int(second.argmax())))
    [sentence] = writer.write(FRAMES[:1], QUESTION, max_tokens=5)
    assert (sentence.text, sentence.tokens, sentence.finished) == (
        writer.chat.text([first]),
        2,
        True,
    )


def test_rows_and_candidates_do_not_mix(writer, tokens):
    both = writer.write_encoded(tokens[:, None], QUESTION, candidates=3, max_tokens=4)
    swapped = writer.write_encoded(tokens[::-1, None], QUESTION, candidates=3, max_tokens=4)
    assert both == swapped[::-1] and both[0] != both[1]
    scores = [sentence.log_prob for sentence in both[0]]
    assert len(set(scores)) == 3 and scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("ended", [False, True])
def test_packed_scores_are_those_of_each_sentence_alone(writer, tokens, next_log_probs, ended):
    texts = ["a red light", "", "Yes", "the person is glowing."] * 8  # more than one pack
    expected = {}
    for text in set(texts):
        ids = writer.chat.answer(text.rstrip("."))[:-1]
        expected[text] = sum(next_log_probs(ids[:at])[token] for at, token in enumerate(ids))
        if ended:
            expected[text] += np.logaddexp.reduce(next_log_probs(ids)[list(writer.stops)])
    scored = writer.score(tokens[:1], QUESTION, texts, ended=ended)
    assert [sentence.text for sentence in scored] == texts
    np.testing.assert_allclose(
        [s.log_prob for s in scored], [expected[t] for t in texts], atol=1e-4
    )


def test_questions_that_are_read_together_get_the_answers_of_each_alone(writer):
    questions = [Question(QUESTION, max_tokens=5), Question("is the person", "a red", 3)]
    sight = writer.look(FRAMES[:1], questions)
    for question in questions:
        text, start, limit = question
        [alone] = writer.write(FRAMES[:1], text, start=start, max_tokens=5)
        answer = sight.answer(question)
        assert answer.tokens == limit and alone.text.startswith(answer.text)
        whole = answer.word_log_probs[:-1]  # the last word may have been cut
        assert whole == pytest.approx(alone.word_log_probs[: len(whole)], abs=1e-4)
        assert len(answer.word_log_probs) == len(answer.text.split())


def test_the_odds_are_those_of_yes_against_no(writer, next_log_probs):
    yes, no = next_log_probs([])[[writer.chat.answer(word)[0] for word in ("Yes", "No")]]
    sight = writer.look(FRAMES[:1], [Question("a light")])
    other, *odds = sight.odds(["is the person glowing", *[QUESTION] * 4])  # more than one pack
    assert odds == pytest.approx([yes - no] * 4, abs=1e-4) and other != pytest.approx(odds[0])


def test_a_video_prompt_times_its_frames_and_its_padding_changes_nothing(writer, tokens):
    ids = writer.chat.prompt(QUESTION, 2, seconds=130)
    assert writer.chat.text(ids) == (
        "User: You are provided the following series of two frames from a 0:02:10 [H:MM:SS] video."
        f"\n\nFrame from 00:32:\nFrame from 01:37:\n\n{QUESTION}\nAssistant:"
    )
    forced = jax.jit(lambda *x: writer.decoder.apply(*x, last=1, method="teacher_forced"))
    logits = forced(writer.variables, np.array([ids]), np.concatenate(tokens)[None])[0, 0]
    yes, no = (logits[writer.chat.answer(word)[0]] for word in ("Yes", "No"))
    odds = writer.look(FRAMES, [Question("a light")], 130).odds([QUESTION])
    assert odds == pytest.approx([float(yes - no)], abs=1e-4)


def test_no_frames_give_a_prior(writer, tokens):
    blind, seeing = (writer.score(tokens[:n], QUESTION, ["Yes"])[0].log_prob for n in (0, 1))
    assert -20 < blind < 0 and blind != seeing
    assert writer.encode(FRAMES[:0]).shape == (0, *tokens.shape[1:])


def test_too_long_a_prompt_is_refused(writer, tokens):
    with pytest.raises(AiemError, match="at most 8,192"):
        writer.score(tokens, "red " * 9000, ["Yes"])


def test_prompts_of_like_length_share_their_programs(writer):
    def compiled():
        return local_writer._read._cache_size(), local_writer._search()._cache_size()

    writer.write(FRAMES[:1], QUESTION, max_tokens=5)
    before = compiled()
    writer.write(FRAMES[:1], "is the light", start="a red light", max_tokens=5)
    assert compiled() == before
