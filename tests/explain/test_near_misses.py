"""Texts that look like a known cause, and are not."""

import pytest

from explain.pastes import MIXED, NO_GPUS, causes, finding, out_of_memory
from gpuwhy.reports.explain.report import explain

OPTIONS = "Namespace(batch_size=8, num_workers=4)\n"


def traceback(error, *files):
    frames = "".join(f'  File "{file}", line {10 + at}, in work\n    work()\n' for at, file in enumerate(files))
    return f"Traceback (most recent call last):\n{frames}{error}\n"


@pytest.mark.parametrize(
    "text",
    [
        NO_GPUS + "srun -o logs/x.out --gres=gpu:1 python t.py",
        NO_GPUS + 'srun -p gpu --job-name "my job" --gres=gpu:1 python t.py',
        NO_GPUS + 'srun -p gpu --job-name="my job" --gres=gpu:1 python t.py',
        NO_GPUS + "srun -p gpu \\\n  --gres=gpu:1 python t.py",
        NO_GPUS + "#SBATCH -p gpu\n#SBATCH --gres=shard:1",
        NO_GPUS + "set CUDA_VISIBLE_DEVICES=-1\nset CUDA_VISIBLE_DEVICES=\npython t.py",
        NO_GPUS + "$env:CUDA_VISIBLE_DEVICES = -1\n$env:CUDA_VISIBLE_DEVICES = $null",
        OPTIONS + traceback("AttributeError: Can't get attribute 'Net'", "t.py", "/x/torch/serialization.py"),
        OPTIONS + traceback("EOFError: Ran out of input", "t.py", "/x/torch/serialization.py"),
        OPTIONS + traceback("BrokenPipeError: [Errno 32] Broken pipe", "t.py"),
        'File "spawn.py", line 297, in _fixup_main_from_path\nFile "t.py", line 1, in <module>\nKeyboardInterrupt',
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO PREEMPTION ***\nKilled",
        "WARNING: Package(s) not found: torch-scatter",
        "I have an RTX 3060, and torch.cuda.is_available() is True.\nUsing CPU offload for the optimizer",
    ],
)
def test_no_cause_is_made_up(text):
    assert causes(text) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("torch.cuda.is_available() True\nUsing CPU for computation", "model-on-cpu"),
        ("torch.cuda.is_available() True\n{'device': 'cuda'}\nUsing CPU", "model-on-cpu"),
        (OPTIONS + traceback("...\nBrokenPipeError: [Errno 32] Broken pipe", "t.py"), "worker-start-failure"),
    ],
)
def test_the_cause_itself_is_still_found(text, cause):
    assert causes(text) == [cause]


@pytest.mark.parametrize(
    ("command", "confidence"),
    [
        ("srun -p gpu --pty bash", "measured"),
        ("salloc -N 1", "measured"),
        ("srun --partition=gpu /opt/bin/python train.py --gpus 2", "measured"),
        ('sbatch -p gpu --wrap "python train.py --gpus 1"', "measured"),
        ("sbatch -p gpu train.sh", "likely"),
        ("srun --jobid=123 --pty bash", "likely"),
        ("srun --ntasks-per-node=4 python train.py", "likely"),
        ("srun: error: gpu01: task 0: Exited with exit code 1", "likely"),
    ],
)
def test_only_a_whole_request_shows_that_no_gpu_was_asked_for(command, confidence):
    found = finding(f"{command}\n{NO_GPUS}")
    assert (found.id, found.confidence) == ("scheduler-no-gpu", confidence)
    assert any("assumes" in line for line in found.evidence) == (confidence == "likely")


def test_a_job_that_filled_a_gpu_could_see_one():
    full = out_of_memory("1.00 GiB", "8.00 GiB", "0 bytes", "7.50 GiB", "9.00 MiB")
    assert causes(f"CUDA_VISIBLE_DEVICES= python prepare.py\n{full}") == ["oom-workload-too-large"]


@pytest.mark.parametrize("library", [r"C:\Python311\Lib\copy.py", r"C:\Users\a\anaconda3\envs\dl\lib\copy.py"])
def test_windows_standard_library_is_not_the_users_line(library):
    [found] = explain(traceback(MIXED.splitlines()[-1], r"C:\work\lib\net.py", library)).findings
    assert found.location.file == r"C:\work\lib\net.py"


@pytest.mark.parametrize("prefix", ["[rank{}]: ", "{}: "])
def test_the_line_is_that_of_the_rank_that_failed(prefix):
    ranks = traceback(MIXED.splitlines()[-1], "failed.py"), traceback("RuntimeError: closed by peer", "waited.py")
    rows = zip(*(text.splitlines() for text in ranks), strict=True)
    [found] = explain("\n".join(prefix.format(rank) + line for row in rows for rank, line in enumerate(row))).findings
    assert found.location.file == "failed.py"
