from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.data.holding_out import separate
from aiem_jax.data.splits import Item
from aiem_jax.data.token_store import Entry
from aiem_jax.events import Event

EVENTS = (Event(0, 1, "a"),)


def split(train, val, share=0.15):
    """Both map ids to contents. Gives the ids on each side."""
    entries = {name: Entry((), content, 2.0) for name, content in (train | val).items()}
    items = [Item(name, entries[name], EVENTS) for name in train]
    [kept], sets = separate([items], [dict.fromkeys(val, EVENTS)] * bool(val), entries, share)
    return {item.id for item in kept}, {name for videos in sets for name in videos}


def test_validation_videos_leave_training_by_id_or_by_content(caplog):
    train = {name: name for name in "abcdef"}
    assert split(train, {"v_a": "x", "copy": "b"}) == (set("cdef"), {"v_a", "copy"})
    assert "left out of training: a, b" in caplog.text


def test_a_validation_file_that_is_the_training_file_is_replaced(caplog):
    train = {name: name for name in "abcdef"}
    assert split(train, train) == split(train, {})
    assert "--val is not used" in caplog.text


def test_holding_out_can_be_switched_off():
    assert split({name: name for name in "abcdef"}, {}, share=0) == (set("abcdef"), set())


@given(st.integers(1, 3000))
def test_held_out_videos_are_a_bounded_share_and_never_trained_on(count):
    train = {str(number): str(number) for number in range(count)}
    kept, held = split(train, {})
    assert kept | held == set(train) and not kept & held
    assert bool(held) == (count >= 4) and len(held) <= min(300, 0.15 * count + 1)
