"""`gpuwhy run --set`."""

import pytest

from support.runs import line_of, script, watch

JOB = """
    import os, torch
    from torch.utils.data import DataLoader, IterableDataset
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(4))
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    torch.autograd.set_detect_anomaly(True)
    torch.set_num_threads(7)
    torch.backends.cudnn.benchmark = False
    first = DataLoader(range(8), 2, False, None, None, 1, persistent_workers=True, prefetch_factor=3)
    second = DataLoader(range(8), batch_size=2)
    stream = DataLoader(Stream())
    print([(one.num_workers, one.persistent_workers, one.batch_size) for one in (first, second, stream)])
    print(torch.is_anomaly_enabled(), os.environ.get("CUDA_LAUNCH_BLOCKING"))
    print(torch.get_num_threads(), torch.backends.cudnn.benchmark, len(list(stream)))
    class Rows(torch.utils.data.Dataset):
        __len__, __getitem__ = lambda self: 1, lambda self, index: self.epoch
    rows, reading = Rows(), Rows()
    reading.file, epochs, seen = open(__file__), DataLoader(rows), []
    for rows.epoch in range(3):
        seen += map(int, epochs)
    print(seen, DataLoader(reading).num_workers)
    torch.ones(1 << 20, device="cuda")
    torch.cuda.empty_cache()
    print(torch.cuda.memory_reserved() > 0)
    open("result.txt", "w").write("new")
"""


def run_with(machine, *settings):
    return watch(machine, "python", "train.py", options=[word for one in settings for word in ("--set", one)])


def test_settings_hold_whatever_the_job_says(gpu):
    script(gpu, JOB)
    (gpu.folder / "result.txt").write_text("old")
    loaders = ("persistent_workers=true", "num_workers=2")
    run = run_with(gpu, *loaders, "debug=off", "threads=1", "cudnn.benchmark=on", "empty_cache=off")
    printed = ["[(2, True, 2), (2, True, 2), (0, False, 1)]", "False None", "1 True 4", "[0, 1, 2] 0", "True"]
    assert run.process.stdout.splitlines() == printed, run
    assert "The job ran with persistent_workers=true, num_workers=2" in " ".join(run.report["notes"])
    assert "kept from a loader: Rows keeps a file" in " ".join(run.report["notes"])
    assert (gpu.folder / "result.txt").read_text() == "new"  # a whole job is no trial


def test_a_setting_can_be_kept_to_one_line_and_says_when_it_missed(gpu):
    path = script(gpu, JOB)
    first, second = line_of(path, "first ="), line_of(path, "second =")
    run = run_with(
        gpu, f"num_workers=0@train.py:{first}", f"batch_size=4@{path}:{second}", "pin_memory=true@other.py:1"
    )
    assert run.process.stdout.splitlines()[:2] == ["[(0, False, 2), (0, False, 4), (0, False, 1)]", "True 1"], run
    notes = " ".join(run.report["notes"])
    assert "batch_size alters training" in notes
    assert "pin_memory=true@other.py:1 changed nothing" in notes


PRECISE = """
    import torch, transformers
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = True
    arguments = transformers.TrainingArguments("out", fp16=True)
    print(torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32, arguments.fp16, arguments.bf16)
"""


@pytest.mark.simulated
def test_a_precision_replaces_the_one_that_the_job_asks_for(simulate):
    machine = simulate("a100")
    script(machine, PRECISE)
    run = run_with(machine, "tf32=false", "amp=bf16")
    assert run.process.stdout.split() == ["False", "False", "False", "True"], run


@pytest.mark.parametrize(("setting", "asked", "held"), [("false", "tf32", "ieee"), ("true", "ieee", "tf32")])
def test_tf32_holds_against_torchs_newer_switch(gpu, setting, asked, held):
    text = f"""
        import torch
        from torch.backends import cuda, cudnn
        torch.backends.fp32_precision = cuda.matmul.fp32_precision = "{asked}"
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32"
        print(cuda.matmul.fp32_precision, cudnn.conv.fp32_precision, cuda.matmul.allow_tf32, cudnn.allow_tf32)
    """
    script(gpu, text)
    run = run_with(gpu, f"tf32={setting}")
    assert run.process.stdout.split() == [held, held, setting.title(), setting.title()], run
