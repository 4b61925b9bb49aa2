"""The Windows wheel of torch, which has no CUDA, with workers that are spawned."""

import json
from pathlib import PureWindowsPath

from support.runs import line_of

TRAINING = """\
import time
import torch

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 160

    def __getitem__(self, index):
        time.sleep(0.05)
        return torch.full((4,), index / 160)

if __name__ == "__main__":
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    for batch in torch.utils.data.DataLoader(Slow(), batch_size=4, num_workers=2):
        model.zero_grad()
        (model(batch) - batch[:, :1]).square().mean().backward()
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad
    print("learned" if (model(batch) - batch[:, :1]).abs().max() < 0.1 else "did not learn")
"""


def test_a_slow_dataset_is_found_inside_spawned_workers(laptop, installed):
    script = laptop.folder / "träin Ω.py"
    script.write_text(TRAINING)
    result = laptop.gpuwhy("run", "--format", "json", "-o", "report.json", "--", installed.python, script, timeout=900)
    assert (result.returncode, result.stdout) == (0, "learned\n"), result.stderr
    report = json.loads((laptop.folder / "report.json").read_text(encoding="utf-8"))
    findings = {finding["id"]: finding for finding in report["findings"]}
    assert (report["metrics"]["device"], report["unknown"]) == ("cpu", [])
    assert report["metrics"]["steps"] >= 40
    assert report["findings"][0]["id"] == "cpu-only-build"
    blamed = findings["input-bound"]["location"]
    assert (PureWindowsPath(blamed["file"]).name, blamed["line"]) == (script.name, line_of(script, "time.sleep"))
    assert "[input-bound" in laptop.gpuwhy("show").stdout
    page = laptop.gpuwhy("show", "--format", "html").stdout
    assert page.isascii() and "time.sleep(0.05)" in page


ENDLESS = """\
import torch
model = torch.nn.Linear(4, 1)
for step in range({steps}):
    model(torch.ones(4, 4)).sum().backward()
"""


def test_steps_stops_the_job_and_the_batch_file_around_it(laptop, installed):
    laptop.activate(installed)
    (laptop.folder / "train.py").write_text(ENDLESS.format(steps=10**9))
    (laptop.folder / "train.bat").write_bytes(b"@python train.py\r\n@echo went on\r\n")
    result = laptop.gpuwhy("run", "--steps", "12", "train.bat")
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert "stopped the job after 12 steps" in result.stderr


def test_an_ides_run_button_gets_the_report_from_one_import(laptop, installed):
    (laptop.folder / "train.py").write_text("import gpuwhy.auto\n" + ENDLESS.format(steps=30))
    result = laptop.run(installed.python, "train.py")
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    assert "Training runs on the CPU" in result.stderr and "ms/step" in result.stderr
    record = laptop.report("show")["metrics"]["record"]
    assert laptop.report("compare", record, record)["differences"] == []


DEBUGGING = """\
import torch
torch.autograd.set_detect_anomaly(True)  # für später
model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(20)))
for step in range(10**6):
    model(torch.ones(4, 4)).sum().backward()
    if step == 5:
        torch.save(model.state_dict(), "Model.pt")
""".replace("\n", "\r\n").encode()


def test_tune_patches_a_crlf_file_and_spares_the_checkpoint(laptop, installed):
    script, checkpoint = laptop.folder / "träin Ω.py", laptop.folder / "model.pt"
    script.write_bytes(DEBUGGING)
    checkpoint.write_bytes(b"the only copy")
    report = laptop.report("tune", "--yes", "--apply", "--budget", "900", "--", installed.python, script, timeout=1000)
    assert report["metrics"]["speedup"] > 1.5, report
    patched = script.read_bytes()
    assert b"set_detect_anomaly(True)" not in patched and patched.count(b"\n") == patched.count(b"\r\n")
    assert checkpoint.read_bytes() == b"the only copy"
    assert laptop.gpuwhy("fix", "--undo", "--yes").returncode == 0
    assert script.read_bytes() == DEBUGGING
