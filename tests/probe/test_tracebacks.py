"""An error of the job's signal handler reaches the job. One of the probe's own never does."""

import sys

import pytest

from gpuwhy.probe.journal import Journal
from gpuwhy.probe.timing import plan


def error_of(function):
    """A signal handler is called like this: with the frame that it interrupts."""
    try:
        function(None, sys._getframe())
    except TypeError as error:
        return error


def test_a_signal_handlers_error_is_raised_again(tmp_path):
    with pytest.raises(TypeError):
        Journal(str(tmp_path)).fault("plan", error_of(lambda number, frame: number + 1))


def test_the_probes_own_error_is_only_recorded_though_it_was_given_its_callers_frame(tmp_path):
    Journal(str(tmp_path)).fault("plan", error_of(plan._range_length))
    assert "TypeError" in next(tmp_path.iterdir()).read_text()
