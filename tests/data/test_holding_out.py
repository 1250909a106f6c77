import json

from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.data.holding_out import recorded_fingerprint, separate
from aiem_jax.data.splits import Item
from aiem_jax.data.store.token_store import Entry
from aiem_jax.events import Event

EVENTS = (Event(0, 1, "a"),)
# What commit 3f9f961 made of clip0 to clip19.
RELEASED_HELD_OUT = {"clip7", "clip11", "clip1"}
RELEASED_FINGERPRINT = {"--train": "2f8fc347ed14f0b05a10", "--val": "0ecdff973c106528cec0"}


def split(train, val, share=0.15, groups=None, recorded=None, quiet=()):
    """Both map ids to contents. Gives the ids on each side."""
    entries = {name: Entry((), content, 2.0) for name, content in (train | val).items()}
    items = [Item(name, entries[name], () if name in quiet else EVENTS) for name in train]
    references = [dict.fromkeys(val, EVENTS)] * bool(val)
    [kept], sets = separate([items], references, entries, share, groups or {}, recorded or {})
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
    assert bool(held) == (count >= 4) and len(held) <= min(300, count / 2)
    assert count < 200 or len(held) == 300 or 0.1 < len(held) / count < 0.2


def numbered(count, prefix="clip"):
    return {f"{prefix}{number}": f"{prefix}{number}" for number in range(count)}


@given(st.integers(4, 200), st.integers(1, 200), st.sampled_from(["a", "clip", "day_"]))
def test_added_videos_leave_earlier_ones_on_their_side(count, added, prefix):
    kept, held = split(numbered(count, prefix), {})
    kept_later, held_later = split(numbered(count + added, prefix), {})
    assert kept <= kept_later
    assert held <= held_later or len(held) == 1  # one that only stood in for want of any other


@given(st.integers(2, 20), st.integers(2, 6))
def test_a_group_stays_on_one_side(people, each):
    train = numbered(people * each)
    groups = {name: f"person {number % people}" for number, name in enumerate(train)}
    kept, held = split(train, {}, groups=groups)
    assert held and kept | held == set(train)
    assert not {groups[name] for name in kept} & {groups[name] for name in held}


def test_the_group_of_a_validation_video_leaves_training():
    groups = {"clip0": "ann", "clip1": "bo", "other": "ann"}
    assert split(numbered(4), {"other": "x"}, groups=groups)[0] == {"clip1", "clip2", "clip3"}


def test_videos_where_nothing_happens_are_on_both_sides():
    quiet = set(numbered(50))
    kept, held = split(numbered(100), {}, quiet=quiet)
    assert kept & quiet and held & quiet and len(kept | held) == 100


def test_a_run_of_an_earlier_release_keeps_its_split(tmp_path):
    assert recorded_fingerprint(tmp_path) == {}
    (tmp_path / "run.json").write_text(json.dumps({"data": RELEASED_FINGERPRINT}))
    recorded, groups = recorded_fingerprint(tmp_path), dict.fromkeys(numbered(10), "ann")
    assert split(numbered(20), {}, groups=groups, recorded=recorded)[1] == RELEASED_HELD_OUT
    assert split(numbered(20), {})[1] != RELEASED_HELD_OUT
