"""From the instances that Windows names to each process's use of each GPU."""

import pytest

from gpuwhy.collect import counters, hardware, load
from gpuwhy.collect.counters import GpuUse, ProcessUse
from gpuwhy.facts.machine import Gpu

GIB = 1 << 30
CARD, OTHER = "luid_0x00000001_0x0000D0E1_phys_0", "luid_0x00000000_0x0000c3a1_phys_0"


def test_instances_are_sorted_by_adapter_and_process():
    adapters = counters.adapters_of(
        {
            counters.ADAPTERS: [(CARD, 4 * GIB), (OTHER, 0), ("_Total", 9 * GIB)],
            counters.DEDICATED: [(f"pid_7_{CARD}", 3 * GIB), (f"pid_8_{CARD.lower()}", 40 * GIB)],
            counters.SHARED: [(f"pid_7_{CARD}", GIB), (f"pid_7_{OTHER}", 2 * GIB)],
            counters.ENGINES: [
                (f"pid_7_{CARD}_eng_0_engtype_3D", 0.0),
                (f"pid_7_{CARD}_eng_1_engtype_Compute_0", 61.0),
                (f"pid_7_{CARD}_eng_4_engtype_Copy", 90.0),
                (f"pid_7_{CARD}_eng_5_engtype_Copy", 20.0),
                (f"pid_8_{CARD}_eng_2_engtype_Video Decode#1", 30.0),
                (f"pid_9_{CARD}_eng_11_engtype_", 104.0),
            ],
        }
    )
    card = adapters[0x1_0000_D0E1]
    assert card.processes == {
        7: ProcessUse(3 * GIB, GIB, {"Compute_0": 0.61, "Copy": 0.9}),
        8: ProcessUse(4 * GIB, None, {"Video Decode": 0.3}),
        9: ProcessUse(None, None, {"Engine 11": 1.0}),
    }
    assert [use.busy for use in card.processes.values()] == [0.61, 0.0, 1.0]
    assert adapters[0xC3A1].processes == {7: ProcessUse(shared=2 * GIB)}


@pytest.mark.parametrize(
    ("used", "adapters", "expected"),
    [(4 * GIB, (0, 3.7 * GIB), 2), (4 * GIB, (4 * GIB, 3.7 * GIB), None), (GIB // 8, (GIB // 8, 0), None)],
)
def test_an_adapter_is_guessed_only_where_its_memory_singles_it_out(used, adapters, expected):
    uses = {luid: GpuUse(size) for luid, size in enumerate(adapters, 1)}
    assert counters.adapter_by_memory(Gpu(memory_used_bytes=used), uses) == expected


def test_off_windows_there_is_nothing():
    assert counters.GpuCounters().read([Gpu(index=0, memory_used_bytes=GIB)]) == {}


@pytest.mark.parametrize(("counted", "shares"), [(0.9, {7: 0.9, 8: 0.06}), (0.02, {})])
def test_shares_are_believed_only_if_they_account_for_the_cards_load(counted, shares):
    """Otherwise a busy job would seem idle, beside a desktop that seems to take its GPU."""
    uses = {7: ProcessUse(GIB, 0, {"3D": counted}), 8: ProcessUse(5, 0, {"3D": 0.06}), 9: ProcessUse(5, 0)}
    card = GpuUse(GIB, uses)
    reading = load.with_counters(
        {"processes": {7: None}, "shares": {}}, card, load.CounterTrust().judge([(0, 1, 0.95)], card)
    )
    assert (reading["shares"], reading["processes"]) == (shares, {7: GIB, 8: 5})


def test_counters_that_missed_a_jobs_work_are_not_believed_in_its_gaps():
    belief, desktop = load.CounterTrust(), GpuUse(GIB, {8: ProcessUse(5, 0, {"3D": 0.06})})
    assert not any(belief.judge([(0, 1, busy)], desktop) for busy in [0.95, 0.06, 0.06] * 5)
    assert [belief.judge([(0, 1, 0.06)], desktop) for _ in range(40)][-1]


def adapter(maker, description, location):
    return hardware.windows_gpu(rf"PCI\VEN_{maker}&DEV_1\1", description, [r"PCI\CC_0300"], location)


RTX = Gpu("RTX 3060", bus_id="00000000:0A:00.0")


@pytest.mark.parametrize(
    ("other", "numbers"),
    [
        (adapter("8086", "Iris Xe", r"@System32\drivers\pci.sys,#65536;PCI bus %1, device %2;(0,2,0)"), [1, 0]),
        (adapter("1002", "Radeon", "PCI-Bus 16, Gerät 0, Funktion 0"), [0, 1]),
        (adapter("1002", "Radeon", ""), [None, None]),
        (adapter("8086", "@display.inf,%x%;Microsoft Basic Display Adapter", "(0,2,0)"), [0, None]),
        (Gpu("Tesla T4", bus_id="00000000:01:00.0", wddm=False), [0, None]),
    ],
)
def test_task_manager_counts_display_adapters_by_their_place(other, numbers):
    assert [gpu.task_manager_index for gpu in hardware.numbered_as_in_task_manager([RTX, other])] == numbers


def test_the_desktops_own_load_does_not_vouch_for_counters_that_miss_the_job():
    def believed(engines):
        uses = {7: ProcessUse(4 * GIB, 0, engines), 8: ProcessUse(5, 0, {"3D": 0.12})}
        return load.CounterTrust().judge([(0, 1, 0.22)], GpuUse(5 * GIB, uses))

    assert believed({"Cuda": 0.03}) and not believed({})
