import threading
from types import SimpleNamespace

import numpy as np
import pytest

from aiem_jax.decode.server_writer import ServerWriter
from aiem_jax.decode.writer import Sentence
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.zero_shot.clips import Clip
from aiem_jax.zero_shot.merging import LONGEST_EVENT, merged
from aiem_jax.zero_shot.serving import AT_ONCE, ServerWording
from aiem_jax.zero_shot.wording import LocalWording, check_of, shortened, with_less_detail
from tests.phrases.fakes import chat_server

CLIPS = [Clip(n, n + 1, "action", [np.zeros((8, 8, 3), np.uint8)]) for n in range(1 + AT_ONCE)]


@pytest.mark.parametrize(
    ("answer", "kept"),
    [
        ("A man is seen holding a bag and putting it on a bed", "A man is holding a bag"),
        ("A man walks in and then walks out", "A man walks in"),
        ("A man is lying on the floor, possibly asleep", "A man is lying on the floor"),
        ("A man is sitting at a desk and typing", None),
        ("A man in a shirt, wearing a cap, is folding a black and white sheet", None),
    ],
)
def test_an_answer_ends_with_its_first_action(answer, kept):
    assert shortened(Sentence(answer, 0, 1)) == (kept or answer)


def test_an_answer_that_was_cut_off_loses_its_last_part():
    assert shortened(Sentence("A boy kicks a ball in a large", 0, 1, False)) == "A boy kicks a ball"


def test_a_sentence_is_checked_with_a_plain_question():
    assert check_of("A man is holding this bag") == "Does this show a man holding this bag?"


def test_a_sentence_with_less_detail_still_names_its_action():
    assert with_less_detail("A man in a cap is cutting bread on a board in the kitchen")[1:] == [
        "A man in a cap is cutting bread on a board",
        "A man in a cap is cutting bread",
    ]
    assert len(with_less_detail("A man is standing in a room with a table")) == 1


def worded(text, log_prob=-0.5, check=2, anyone=4, doubted="?!"):
    def odds(questions):
        return [*(check - 3 * (doubted in question) for question in questions[:-1]), anyone]

    answer = Sentence(text, log_prob, 1, True, (0, log_prob))
    sight = SimpleNamespace(answer=lambda _: answer, odds=odds)
    [event] = LocalWording(SimpleNamespace(look=lambda *_: sight), None)(CLIPS[:1], False)
    return event


def test_a_person_whom_the_writer_doubts_is_not_named():
    assert worded("A man is crossing the road") and worded("A car is turning", anyone=1)
    assert worded("A man is crossing the road", anyone=1) is None


def test_an_answer_that_is_shortened_to_one_word_gives_no_event():
    assert worded("A possibly empty room") is None


def test_only_a_detail_that_the_writer_doubts_is_dropped():
    text = "A man is cutting bread on a board in a store"
    assert worded(text).sentence == f"{text}."
    assert worded(text, doubted="store").sentence == "A man is cutting bread on a board."


def test_unlikely_words_and_a_denial_each_lower_the_score():
    sure = worded("A dog runs").score
    assert max(worded("A dog runs", -3).score, worded("A dog runs", check=-5).score) < 0.5 < sure


def served(reply, urgent, clips=CLIPS):
    """`reply` takes the start of a clip. It gives the events, and each request's text."""

    def text_of(request):
        return request["messages"][0]["content"][-1]["text"]

    with chat_server(lambda body: reply(int(text_of(body).split("from ")[1][0]))) as (
        url,
        requests,
    ):
        events = list(ServerWording(ServerWriter(url, "m"), None, None)(clips, urgent))
    return events, sorted(text_of(body) for _, body in requests)


def test_a_file_has_several_requests_under_way_and_its_events_keep_their_order():
    together = threading.Barrier(AT_ONCE, timeout=10)

    def reply(start):
        if start:
            together.wait()
        return f"Step {start}."

    events, texts = served(reply, False, [CLIPS[0], None, *CLIPS[1:]])
    assert [event and event.sentence for event in events] == [
        "Step 0.",
        None,
        *(f"Step {n}." for n in range(1, len(CLIPS))),
    ]
    assert all("Step 0." in text for text in texts[1:])


def test_a_stream_tells_the_server_all_the_latest_sentences_and_it_may_find_nothing():
    events, texts = served(lambda start: "Nothing." if start == 1 else f"Step {start}.", True)
    assert events[1] is None and events[2].score == 1
    assert "Step 2.\n3 s: Step 3." in texts[4] and "Nothing." not in texts[4]


def test_a_request_that_fails_is_an_error():
    with pytest.raises(AiemError, match="404"):
        served(lambda start: 404 if start == 2 else "Step.", False)


def test_only_neighbours_that_touch_and_agree_are_merged_under_the_surer_score():
    events = [Event(0, 5, "A dog runs.", 0.6), Event(3, 8, "The dog runs", 0.9), None]
    events += [
        Event(12, 14, "A dog runs."),
        Event(14, 16, "A dog sits."),
        Event(17, 18, "A dog sits."),
    ]
    assert list(merged(events)) == [Event(0, 8, "The dog runs", 0.9), *events[3:]]


def test_a_stream_that_never_changes_still_gives_events():
    endless = (Event(5 * n, 5 * n + 5, "a") for n in range(10**9))
    assert next(merged(endless)) == Event(0, LONGEST_EVENT, "a")
