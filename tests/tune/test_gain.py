"""The interval, against launches whose true gain is known."""

import math
import random
from types import SimpleNamespace

import pytest

from gpuwhy.analyse.gain import Sample, gain_between
from gpuwhy.analyse.trial import timing_of
from gpuwhy.record import events
from gpuwhy.record.reader import Events
from support.events import interval, recorded

ROUNDS = 2000


def gains(true, noise, seed=7):
    """As `tune` has them: on each side one launch that chose, and two fresh ones."""
    draw = random.Random(seed)

    def side(step):
        return [Sample(step * math.exp(draw.gauss(0, noise)), 0.0, fresh) for fresh in (False, True, True)]

    return [gain_between(side(true), side(1.0)) for _ in range(ROUNDS)]


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.3])
def test_the_interval_holds_the_true_gain(noise):
    assert sum(gain.low < 1.5 < gain.high for gain in gains(1.5, noise)) > 0.935 * ROUNDS


@pytest.mark.parametrize(("noise", "most"), [(0.01, 0), (0.03, 0.01), (0.3, 0.03)])
def test_noise_is_called_noise(noise, most):
    assert sum(gain.is_real for gain in gains(1.0, noise)) <= most * ROUNDS


def test_a_large_gain_is_found_on_a_noisy_machine():
    assert all(gain.is_real for gain in gains(3.0, 0.1))


def test_a_busy_machine_that_delays_only_the_fast_side_does_not_hide_a_gain():
    before = [Sample(108, 0, False), Sample(107, 0, True), Sample(110, 0, True)]
    after = [Sample(35, 0, False), Sample(68, 0, True), Sample(55, 0, True)]
    assert gain_between(before, after).is_real


def test_the_luck_of_the_search_is_not_in_the_figure():
    before = [Sample(1.0, 0, True), Sample(1.0, 0, True)]
    after = [Sample(0.3, 0, False), Sample(0.5, 0, True), Sample(0.5, 0, True)]
    assert gain_between(before, after).ratio == pytest.approx(2.0)


def test_launches_that_agree_by_chance_prove_nothing_if_each_was_unsteady():
    assert gain_between([Sample(1.2, 0.0, True)] * 2, [Sample(1.0, 0.0, True)] * 2).is_real
    assert not gain_between([Sample(1.2, 0.1, True)] * 2, [Sample(1.0, 0.1, True)] * 2).is_real


def test_one_launch_of_each_gives_no_interval():
    assert gain_between([Sample(2.0, 0, True)], [Sample(1.0, 0, True)]) is None


def test_the_start_of_a_validations_workers_is_spread_over_the_training_epoch():
    loaders = [recorded(events.Loader, id=number, length=length) for number, length in ((1, 10), (2, 2000))]
    uses = {1: events.LoaderUse(2, 1.0, 1, 1.0, trained=0), 2: events.LoaderUse(40, 1.2, 1, 1.0, trained=39)}
    stopwatch = events.Stopwatch([step / 100 for step in range(40)], epochs=[0], ended=False)
    process = Events([*loaders, interval(loaders=uses, start=0, seconds=9), stopwatch])
    assert timing_of(process, SimpleNamespace(loaders=()), False).step == pytest.approx(0.01 + 1 / 2000)
