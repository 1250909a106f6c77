from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.data.order import Order, Positions, shuffled


@given(st.integers(1, 70), st.text(max_size=3))
def test_shuffling_is_a_permutation(count, key):
    assert sorted(shuffled(index, count, key) for index in range(count)) == list(range(count))


def test_every_epoch_holds_each_record_as_often_as_asked_in_a_new_order():
    order = Order([5, 3], [1, 2], seed=0)
    epochs = [[order.locate(11 * epoch + n) for n in range(11)] for epoch in (0, 1, 10**12)]
    expected = {**{(0, n): 1 for n in range(5)}, **{(1, n): 2 for n in range(3)}}
    assert all(Counter(epoch) == expected for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3


def test_hosts_share_the_positions_of_each_step():
    assert list(Positions(range(3, 5), 4, [0, 1])) == [12, 13, 16, 17]
    assert list(Positions(range(3, 5), 4, [2, 3])) == [14, 15, 18, 19]


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 3)), min_size=1, max_size=3))
def test_a_whole_runs_records_are_those_of_its_positions(sources):
    order = Order(*zip(*sources, strict=True), seed=3)
    located = map(order.locate, range(100))
    assert order.records(100).tolist() == [sum(order.sizes[:s]) + index for s, index in located]
