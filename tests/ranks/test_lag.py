"""Who is late, among ranks that are given only by their figures."""

import random

import pytest

from gpuwhy.analyse.ranks.lag import lag_of
from gpuwhy.facts.ranks import Rank
from gpuwhy.rules.rank_words import named


def rank(number, idle=0.02, seconds=60.0, beat=0.1, forward=None):
    return Rank(number, f"node{number // 8}", "finished", 600, None, seconds, beat, beat, idle, 0.0, forward)


@pytest.mark.parametrize("seed", range(10))
def test_the_unluckiest_of_a_thousand_equal_ranks_is_no_straggler(seed):
    chance = random.Random(seed)
    sampled = [sum(chance.random() < 0.4 for _ in range(100)) / 100 for _ in range(1024)]
    assert lag_of([rank(number, idle, seconds=2.0) for number, idle in enumerate(sampled)]) is None


def test_all_ranks_of_a_slow_node_are_named():
    lag = lag_of([rank(number, 0.5 if 8 <= number < 16 else 0.02) for number in range(32)])
    assert (lag.cause, sorted(lag.ranks), lag.share) == ("host", list(range(8, 16)), pytest.approx(0.48))


def test_ranks_that_go_at_their_own_pace_do_not_wait_for_each_other():
    assert lag_of([rank(0), rank(1, idle=0.5, beat=0.2)]) is None


def test_forward_passes_that_vary_with_the_batch_show_no_slower_card():
    assert lag_of([rank(0, forward=(0.02, 0.03, 0.04)), rank(1, forward=(0.025, 0.038, 0.05))]) is None
    assert lag_of([rank(0, forward=(0.02, 0.02, 0.02)), rank(1, forward=(0.03, 0.03, 0.03))]).ranks == (1,)


def test_a_forward_pass_that_waits_for_a_late_host_shows_no_slower_card():
    assert lag_of([rank(0, 0.0, forward=(0.037,) * 3), rank(1, 0.07, forward=(0.03,) * 3)]) is None


@pytest.mark.parametrize(
    ("numbers", "words"),
    [
        ([3], "rank 3"),
        ([1, 0], "ranks 0 and 1"),
        ([0, *range(8, 16)], "ranks 0 and 8-15"),
        (range(0, 4000, 2), "ranks 0, 2, 4, 6, 8 and 1,995 more"),
    ],
)
def test_any_number_of_ranks_is_named_in_a_few_words(numbers, words):
    assert named(numbers) == words
