"""Specs and grants, on described machines."""

import tempfile
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwhy.actions import claims
from gpuwhy.actions.choose import choose
from gpuwhy.collect.grant import grant_of
from gpuwhy.errors import GpuwhyError
from gpuwhy.facts.inventory import Inventory, Slot, Tenant
from gpuwhy.facts.launch import Launch
from gpuwhy.facts.machine import Driver, Gpu, Machine, Slurm
from gpuwhy.render import plain
from gpuwhy.reports.check import gpu_list

GIB = 1 << 30
NAMES = ("NVIDIA A10", "NVIDIA A100-SXM4-40GB", "NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 4090")
CARDS = tuple(
    Gpu(name, index=index, uuid=f"GPU-{index}abcdef0-1234", memory_bytes=24 * GIB, cuda_index=3 - index)
    for index, name in enumerate(NAMES)
)
SLOTS = tuple(Slot(gpu, (20 + gpu.index) * GIB, 0.0, (), gpu.index) for gpu in CARDS)


@pytest.fixture(autouse=True)
def own_claims(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    claims.keep_only(())


def inventory(slots=SLOTS, grantor=None):
    return Inventory(Machine("linux", gpus=tuple(slot.gpu for slot in slots)), tuple(slots), grantor)


def chosen(spec, slots=SLOTS, grantor=None):
    return [slot.gpu.index for slot in choose(spec, inventory(slots, grantor), {}).slots]


def changed(index, **fields):
    return [replace(slot, **fields) if slot.gpu.index == index else slot for slot in SLOTS]


@pytest.mark.parametrize(
    ("spec", "indices"),
    [
        (0, [0]),
        ([2, 0], [2, 0]),
        (" 1, 3 ", [1, 3]),
        ("[1]", [1]),
        ('"1"', [1]),
        ("GPU 1", [1]),
        ("cuda:0", [3]),
        ("GPU-2abc", [2]),
        ("2ABCDEF0-1234", [2]),
        ("a10", [0]),
        ("A100,3", [1, 3]),
        ("sxm", [1]),
        ("FREE", [3]),
        ("free:2", [2, 3]),
    ],
)
def test_a_spec_names_its_cards(spec, indices):
    assert chosen(spec) == indices


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        *((spec, "matches no GPU") for spec in ("4", "10", "-1", "", "0,", "0 1", "1.0", "h100", True, None, ".*")),
        ("rtx4090", "matches 2 GPUs"),
        ("4090", "matches 2 GPUs"),
        ("1,a100", "twice"),
        ("free:0", "whole number"),
        ("free:5", "only 4 GPUs are free"),
    ],
)
def test_any_other_spec_lists_the_choices(spec, problem):
    with pytest.raises(GpuwhyError, match=problem) as raised:
        chosen(spec)
    assert all(name in str(raised.value) for name in NAMES)


@pytest.mark.parametrize(
    "fields",
    [
        {"tenants": (Tenant(1, 2 * GIB),)},
        {"free_bytes": 10 * GIB, "tenants": None},
        {"busy": 0.9},
        {"partitioned": True},
        {"position": None},
        {"tenants": (Tenant(1, 1),), "gpu": replace(CARDS[3], compute_mode="exclusive")},
        {"gpu": replace(CARDS[3], compute_mode="prohibited")},
        {"gpu": replace(CARDS[3], cuda_index=None)},
    ],
    ids=["held", "full", "busy", "mig", "beyond-cuda", "exclusive", "prohibited", "masked"],
)
def test_free_passes_over_a_card(fields):
    assert chosen("free:3", changed(3, **fields)) == [0, 1, 2]
    with pytest.raises(GpuwhyError, match="only 3 GPUs are free"):
        chosen("free:4", changed(3, **fields))


def test_free_prefers_an_empty_card_and_accepts_a_desktop():
    desktop = changed(3, tenants=(Tenant(1, None), Tenant(2, None)), busy=0.05)
    assert (chosen("free", desktop), chosen("free", desktop[3:])) == ([2], [3])


def test_a_name_need_be_unique_only_among_the_granted_cards():
    assert chosen("4090", changed(2, granted=False), "Slurm") == [3]


def test_cards_are_named_by_uuid_where_cuda_gave_no_numbers():
    slots = [replace(slot, position=None) for slot in SLOTS]
    assert choose("1", inventory(slots), {}).variables["CUDA_VISIBLE_DEVICES"] == CARDS[1].uuid


def test_a_granted_mig_instance_is_never_widened_to_its_card():
    with pytest.raises(GpuwhyError, match="MIG instance"):
        choose(0, inventory(grantor="Slurm"), {"CUDA_VISIBLE_DEVICES": "MIG-1234"})


def test_no_spec_reaches_outside_the_grant():
    slots = [replace(slot, granted=slot.gpu.index in (0, 2)) for slot in SLOTS]
    words = st.sampled_from([*"0123,,: -", "free", "cuda:", "GPU-", "a100", "4090", "abcdef0"]) | st.text(max_size=2)

    @settings(derandomize=True, max_examples=300, deadline=None, database=None)
    @given(st.lists(words, max_size=4).map("".join))
    def holds(spec):
        try:
            assert set(chosen(spec, slots, "Slurm")) in ({0}, {2}, {0, 2})
        except GpuwhyError as error:
            assert "The GPUs here" in str(error)

    holds()


@pytest.mark.parametrize(
    ("slurm", "environ", "visible", "granted"),
    [
        (None, {"CUDA_VISIBLE_DEVICES": "1"}, [1], [0, 1, 2, 3]),
        (2, {"SLURM_JOB_GPUS": "1,2", "CUDA_VISIBLE_DEVICES": "1,2"}, [2, 3], [1, 2]),
        (2, {"SLURM_JOB_GPUS": "1,2", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [0, 1, 2, 3], [1, 2]),
        (2, {"SLURM_JOB_GPUS": "1,2", "SLURM_STEP_GPUS": "2"}, [0, 1, 2, 3], [2]),
        (4, {"SLURM_JOB_GPUS": "4,5,6,7", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [0, 1, 2, 3], [0, 1, 2, 3]),
        (0, {"CUDA_VISIBLE_DEVICES": "3"}, [3], [3]),
        (0, {}, [0, 1, 2, 3], []),
        (None, {"PBS_JOBID": "7", "CUDA_VISIBLE_DEVICES": "GPU-2"}, [2], [2]),
        (None, {"NVIDIA_VISIBLE_DEVICES": "GPU-1abcdef0-1234"}, [0, 1, 2, 3], [1]),
        (None, {"NVIDIA_VISIBLE_DEVICES": "4,5,6,7"}, [0, 1, 2, 3], [0, 1, 2, 3]),
        (None, {"NVIDIA_VISIBLE_DEVICES": "all"}, [0, 1, 2, 3], [0, 1, 2, 3]),
        (None, {"NVIDIA_VISIBLE_DEVICES": "void"}, [0, 1, 2, 3], [0, 1, 2, 3]),
    ],
)
def test_what_is_granted(slurm, environ, visible, granted):
    cards = tuple(replace(gpu, cuda_index=0 if gpu.index in visible else None) for gpu in CARDS)
    machine = Machine("linux", slurm=None if slurm is None else Slurm("7", slurm), gpus=cards)
    assert [gpu.index for gpu in grant_of(machine, environ)[1]] == granted


def test_windows_lists_the_adapter_that_cuda_cannot_use():
    card, built_in = replace(CARDS[0], cuda_index=0), Gpu("Intel(R) UHD Graphics", "intel")
    machine = Machine("windows", gpus=(card, built_in), driver=Driver("fine", cuda_error=0), gpu_count=1)
    slot = Slot(card, GIB, None, (Tenant(8, None, "chrome.exe"),), 0)

    report = gpu_list.describe(Inventory(machine, (slot,)), Launch())

    _, nvidia, intel = (row.split() for row in plain.table(report))
    assert nvidia[-4:] == ["?", "chrome.exe", "(pid", "8)"]
    assert " ".join(intel) == "- not for CUDA Intel(R) UHD Graphics"
    assert [(row["index"], row["cuda_index"], row["busy"]) for row in report.gpus] == [(0, 0, None), (None, None, None)]
    assert (report.status, "Task Manager" in report.notes[0]) == ("healthy", True)
