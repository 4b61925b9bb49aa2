"""The acceptance run itself, on the simulator."""

import socket
import sys
from pathlib import Path

import pytest

from support import acceptance
from support.machines import ROOT


@pytest.mark.simulated
def test_it_judges_its_jobs_and_keeps_records_that_replay_without_this_machine(simulate, tmp_path):
    machine = simulate("t4")
    built = {"SIMGPU_CACHE": str(Path(machine.env["LD_PRELOAD"]).parents[1])}
    done = machine.run(sys.executable, ROOT / "benchmarks" / "acceptance", "waiting_loader", "never_moved", env=built)
    table = (machine.folder / "acceptance" / "table.md").read_text()
    assert (table, table.startswith("# Simulated Tesla T4")) == (done.stdout, True), done.stderr

    kept = acceptance.unpack(machine.folder / "acceptance" / "records.tar.xz", tmp_path / "kept")
    jobs = acceptance.jobs_in(kept)
    assert [job.found for job in jobs] == [job.expected for job in jobs]
    assert ([job.name for job in jobs], [acceptance.row(job) in table for job in jobs]) == (
        ["never_moved", "waiting_loader"],
        [True, True],
    )
    assert jobs[1].true_utilization * jobs[1].report.metrics["step_ms"] == pytest.approx(5, rel=0.4)  # as planted
    text = "".join(f"{file.name} {file.read_text()}" for file in kept.rglob("*") if file.is_file())
    assert [word for word in (str(ROOT), sys.prefix, str(tmp_path), f'"{socket.gethostname()}"') if word in text] == []
