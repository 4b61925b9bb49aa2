"""Steps that several threads take in turn are not timed as one thread's."""

import threading

import pytest

from gpuwhy.probe.names import MIN_STEPS
from gpuwhy.probe.timing.phases import Phases


def threaded_after_each_step(steps_of_each_thread):
    """Each thread ends before the next starts, so the system usually gives all of them one number."""
    phases, seen = Phases(), []
    phases.reset()

    def take(steps):
        for _ in range(steps):
            phases._follow_thread(len(seen))
            phases.update_threading(len(seen), trains=True)
            seen.append(phases.threaded)

    for steps in steps_of_each_thread:
        thread = threading.Thread(target=take, args=(steps,))
        thread.start()
        thread.join()
    return seen


@pytest.mark.parametrize("steps", [1, 2])
def test_a_thread_for_each_call_is_noticed_before_there_are_steps_to_judge(steps):
    assert all(threaded_after_each_step([steps] * 30)[MIN_STEPS - 1 :])


@pytest.mark.parametrize("threads", [[1, 2, 1, 100], [20] * 15], ids=["warm-up elsewhere", "a thread an epoch"])
def test_a_few_changes_of_thread_are_one_loop(threads):
    assert not any(threaded_after_each_step(threads))
