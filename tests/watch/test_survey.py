"""Which processes are one job, and what is said where the simulator cannot go: from made-up readings."""

from dataclasses import replace

import pytest

from gpuwhy.analyse.live.families import Families, name_of
from gpuwhy.analyse.live.survey import Survey
from gpuwhy.collect.programs import Usage
from gpuwhy.collect.window import Moment
from gpuwhy.facts.job import Cost
from gpuwhy.facts.machine import Gpu, Machine
from gpuwhy.facts.watched import Profile, Program
from gpuwhy.reports.watch.jobs import judged
from gpuwhy.rules.device.utilization import is_starved

GIB = 1 << 30
ASLEEP = {"clock": 210, "max_clock": 3100, "reasons": 1}
SPAWNED = "python -c from multiprocessing.spawn import spawn_main; spawn_main() --multiprocessing-fork"


def program(pid, command, parent=None, **more):
    python = "python" in command.split()[0]
    known = {"python": python, "torch": "/torch" if python else None, "driver": True, **more}
    return Program(pid, parent, started=-1000.0 + pid, words=tuple(command.split()), **known)


def judge(programs, *cards, usage=lambda second: Usage(second, 0, GIB, True), withheld=(), **machine):
    """A GPU is its GPU utilization or a list of them, the share of each pid that NVML lists, and any other readings."""
    gpus = tuple(Gpu("T4", index=index, memory_bytes=15 * GIB) for index in range(len(cards)))
    machine = Machine(**{"system": "linux", "gpus": gpus, **machine})
    moments = [
        Moment(
            second,
            {index: {"index": index, **_reading(second, *card)} for index, card in enumerate(cards)},
            {one.pid: one for one in programs},
            {one.pid: usage(second) for one in programs},
            frozenset(),
            frozenset(withheld),
        )
        for second in range(13)
    ]
    survey = Survey(moments, machine)
    jobs, failures = judged(survey.jobs, survey, moments, machine)
    assert not failures
    return jobs


def verdicts(*arguments, **options):
    return {job.seen.pid: job.state for job in judge(*arguments, **options)}


def _reading(second, busy, shares, more=()):
    return {
        "busy": [[second - 1, second, busy[second] if isinstance(busy, list) else busy]],
        "processes": dict.fromkeys(shares, 2 * GIB),
        "shares": {pid: share for pid, share in shares.items() if share},
        **dict.fromkeys(("memory", "temperature", "clock", "max_clock", "reasons")),
        **(more(second) if callable(more) else dict(more)),
    }


@pytest.mark.parametrize(
    ("parent", "child", "one_job"),
    [
        ("python train.py --report_to wandb", "python train.py --report_to wandb", True),
        ("python train.py", SPAWNED, True),
        ("python /env/bin/torchrun --nproc_per_node=2 train.py", "python -u train.py", True),
        ("python /env/bin/accelerate launch train.py", "python train.py", True),
        ("python train.py --lr 1", "/env/bin/python /home/train.py --lr 1", True),
        ("python -u train.py --lr 1", "/env/bin/python /home/train.py --lr 1", True),
        ("python train.py lr=1", "python /home/train.py lr=1 hydra.run.dir=out hydra.job.name=train_1", True),
        ("python train.py --sweep", "python train.py --lr 1", False),
        (r"C:\env\Scripts\python.exe train.py", r"C:\Python\python.exe train.py", True),
        ("python /env/bin/jupyter-lab", "python -m ipykernel_launcher -f kernel.json", False),
        ("python sweep.py", "python train.py --report_to wandb", False),
    ],
)
def test_which_children_belong_to_their_parents_job(parent, child, one_job):
    families = Families({1: program(1, parent), 2: program(2, child, 1)})
    assert (families.root(2), families.workers(1)) == ((1, [2]) if one_job else (2, []))


@pytest.mark.parametrize(
    ("command", "name"),
    [("python -X faulthandler -u /a/b.py c", "b.py"), ("python3 -m pkg.train", "pkg.train"), ("python -c 1", "python")],
)
def test_a_job_is_named_after_its_script(command, name):
    assert name_of(program(1, command)) == name


RANKS = [program(1, "python torchrun train.py"), *(program(pid, "python train.py", 1) for pid in (2, 3))]
JOB = [program(2, "python train.py")]


def test_ranks_get_one_verdict_which_is_their_worst():
    assert verdicts(RANKS, (1, {2: 1, 3: 0}), (1, {3: 1})) == {2: "busy"}
    assert verdicts(RANKS, (1, {2: 1}), (0.3, {3: 0.3})) == {3: "starved"}
    assert verdicts(RANKS, (1, {2: 0.5, 3: 0.5})) == {2: "busy"}


def test_a_model_whose_cards_work_in_turn_is_not_starved():
    assert verdicts(JOB, (0.45, {2: 0.45}), (0.45, {2: 0.45})) == {2: "busy"}


def test_one_pause_is_not_starvation():
    assert verdicts(JOB, ([1] * 4 + [0] * 6 + [1] * 3, {2: 1})) == {2: "uneven"}


@pytest.mark.parametrize(("wakes", "advice"), [(0, "end it"), (90, "To find the line")])
def test_only_a_job_that_sleeps_is_offered_for_ending(wakes, advice):
    (job,) = judge(JOB, (0, {2: 0}), usage=lambda second: Usage(0, wakes * second, GIB, False))
    assert advice in job.findings[0].fix.text


def test_a_job_that_loads_data_is_starved_even_if_its_share_rounds_to_nothing():
    (job,) = judge(JOB, (0, {2: 0}))
    loading = Profile(2, (Cost("loading", None, 0.96, 0.96, 0.0),), in_model=0.03)
    assert (is_starved(job.seen), is_starved(replace(job.seen, profile=loading))) == (False, True)


def test_two_jobs_on_a_card_with_room_do_not_hold_each_other_up():
    assert verdicts([*JOB, program(3, "python other.py")], (0.4, {2: 0.2, 3: 0.2})) == {2: "starved", 3: "starved"}


def test_the_desktop_is_not_judged():
    windows = [program(1, "dwm.exe"), program(4, "game.exe"), *JOB]
    assert verdicts(windows, (0.3, {1: 0, 4: 0.3, 2: 0}), system="windows") == {4: "light", 2: "idle"}
    assert verdicts([], (0.3, {})) == verdicts([], (0.3, {}), wsl=True) == {None: "light"}


@pytest.mark.parametrize("where", ["container", "wsl"])
def test_where_nvml_lists_nothing_a_job_is_not_called_off_the_gpu(where):
    assert verdicts(JOB, (0.2, {}), **{where: True}) == {2: "starved"}
    assert verdicts([*JOB, program(3, "python other.py")], (1, {}), **{where: True}) == {None: "busy"}


def test_under_wsl_the_desktops_load_is_given_to_no_job():
    assert "starved" not in verdicts(JOB, (0.04, {}), wsl=True).values()
    assert "starved" not in verdicts(JOB, (0.3, {}, ASLEEP), wsl=True).values()


def test_a_list_that_nvml_refuses_is_no_empty_list():
    assert verdicts(JOB, (1, {}, {"refused": True})) == {2: "busy"}
    assert verdicts(JOB, (0, {}, {"refused": True, "busy": []})) == {}


def test_another_users_hidden_job_is_not_taken_for_ours():
    assert verdicts(JOB, (1, {777: 1}), withheld=[777]) == {777: "busy", 2: "off-gpu"}


def test_a_card_that_lowers_its_own_clock_is_not_throttled():
    unhindered = {"clock": 1200, "max_clock": 3100, "reasons": 0}
    assert verdicts(JOB, (0.55, {2: 0.55}, unhindered)) == {2: "starved"}
    assert verdicts(JOB, (1, {2: 1}, unhindered)) == {2: "throttled"}
    assert verdicts([program(4, "chrome.exe")], (0.95, {4: 0.95}, ASLEEP), system="windows") == {4: "busy"}


def test_on_windows_a_program_with_much_memory_is_no_part_of_the_desktop():
    server = [program(4, "llama-server.exe")]
    assert verdicts(server, (0, {4: 0}), system="windows") == {}
    assert verdicts(server, (0, {4: 0}, {"processes": {4: 9 * GIB}}), system="windows") == {4: "idle"}
    assert verdicts([program(4, "dwm.exe")], (0, {4: 0}, {"processes": {4: 3 * GIB}}), system="windows") == {}


@pytest.mark.parametrize("driver", [False, True, None], ids=["vulkan", "video encoder", "another user's"])
@pytest.mark.parametrize("busy", [0, 0.03])
def test_a_linux_desktops_program_is_neither_judged_nor_taken_for_the_job(driver, busy):
    programs = [program(4, "nautilus", driver=driver), *JOB]
    assert verdicts(programs, (busy, {4: busy}, {"drawing": [4]})) == {2: "off-gpu"}


def test_a_python_is_part_of_the_desktop_only_if_it_has_neither_torch_nor_cuda():
    editor, card = program(4, "pythonw.exe spyder", torch=None, driver=False), (0.02, {4: 0.02}, {"drawing": [4]})
    assert verdicts([editor], card, system="windows") == {}
    assert verdicts([program(4, "python render_and_train.py")], card) == {4: "starved"}


def test_counters_that_miss_cudas_work_are_not_trusted_for_a_quiet_start():
    def counted(second):
        return {"shares": {1: 0.02}} if second < 3 else {"uncounted": True}

    card = ([0.02] * 3 + [0.98] * 10, {1: 0, 2: 0}, counted)
    assert verdicts([program(1, "dwm.exe"), *JOB], card, system="windows") == {2: "busy"}


def test_the_desktop_is_a_rival_only_when_it_takes_much_and_has_its_own_cure():
    programs = [program(1, "dwm.exe"), *JOB]
    assert verdicts(programs, (1, {1: 0.2, 2: 0.95}), system="windows")[2] == "busy"
    job = next(job for job in judge(programs, (1, {1: 0.5, 2: 0.5}), system="windows") if job.seen.pid == 2)
    assert (job.state, "close or minimise" in job.findings[0].fix.text) == ("sharing", True)


def test_a_card_that_holds_its_usual_clock_is_not_throttled_for_being_warm():
    warm = {"clock": 1860, "max_clock": 2100, "temperature": 83, "reasons": 0x20}
    assert verdicts(JOB, (1, {2: 1}, warm)) == {2: "busy"}
    assert verdicts(JOB, (1, {2: 1}, {**warm, "clock": 1500, "temperature": 87, "reasons": 0x4})) == {2: "busy"}
    assert verdicts(JOB, (1, {2: 1}, {**warm, "clock": 1500})) == {2: "throttled"}


@pytest.mark.parametrize(("temperature", "advice"), [(48, "on battery"), (88, "clear the dust")])
def test_only_a_hot_card_is_told_to_be_cooled(temperature, advice):
    (job,) = judge(JOB, (1, {2: 1}, {"clock": 600, "max_clock": 2100, "temperature": temperature, "reasons": 0x20}))
    assert advice in job.findings[0].fix.text


def test_a_local_process_that_has_a_hosts_pid_by_chance_is_not_taken_for_the_job():
    assert verdicts([program(7, "sshd", driver=False), *JOB], (1, {7: 1}), container=True) == {2: "busy"}


def test_a_job_that_is_still_starting_is_not_called_off_the_gpu():
    young = [Program(2, started=0.0, words=("python",), python=True, torch="/torch")]
    assert verdicts(young, (0, {}), usage=lambda second: Usage(second, 0, (1 + second) * GIB, True)) == {2: "unknown"}
    assert verdicts(young, (0, {})) == {2: "off-gpu"}
