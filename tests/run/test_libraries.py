"""Jobs in which a library does the work, so that the user's own lines say little."""

import pytest

from support import advice
from support.catalogue import JOBS
from support.runs import line_of, place, script, watch

pytestmark = pytest.mark.timed

LIBRARY = """
    import time, torch

    def decode():
        time.sleep(0.012)

    def augment():
        time.sleep(0.004)

    class Photos(torch.utils.data.Dataset):
        def __init__(self, count):
            self.count = count

        def __len__(self):
            return self.count

        def __getitem__(self, index):
            decode()
            augment()
            return torch.zeros(8)

    def batches(dataset, jobs=0):
        return torch.utils.data.DataLoader(dataset, batch_size=4, num_workers=jobs)
"""
LOOP = """
    model, _ = on_gpu(10)
    for epoch in range(2):
        model.train()
        for x in train:
            learn(model, x.cuda()).item()
        model.eval()
        with torch.no_grad():
            for x in valid:
                model(x.cuda()).sum().item()
"""


def with_library(machine, loaders):
    (machine.folder / "site-packages").mkdir()
    script(machine, LIBRARY, "site-packages/photolib.py")
    machine.env["PYTHONPATH"] = str(machine.folder / "site-packages")
    head = """
    import photolib, torch
    from planted import learn, on_gpu
    from torch.utils.data import DataLoader"""
    return script(machine, head + loaders + LOOP)


def test_a_librarys_dataset_is_broken_down_and_both_loaders_are_mended(gpu):
    loaders = """
    train = DataLoader(photolib.Photos(48), batch_size=4)
    valid = DataLoader(photolib.Photos(24), batch_size=4)"""
    train = with_library(gpu, loaders)

    run = watch(gpu, "python", train)

    assert (run.first["id"], place(run.first)) == ("input-bound", ("train.py", line_of(train, "train ="))), run
    assert run.words.index("in decode()") < run.words.index("in augment()")
    assert run.first["fix"]["proof"] == f"gpuwhy tune -- python {train}"
    edited = [edit["location"]["line"] for edit in run.first["fix"]["edits"]]
    assert edited == [line_of(train, "train ="), line_of(train, "valid =")]


def test_a_librarys_line_in_a_worker_is_never_the_users(gpu):
    loaders = """
    train = DataLoader(photolib.Photos(80), batch_size=4, num_workers=1, persistent_workers=True)
    valid = []"""
    train = with_library(gpu, loaders)

    run = watch(gpu, "python", train, "--api-key", "hunter2")

    assert (run.first["id"], place(run.first)) == ("input-bound", ("train.py", line_of(train, "train ="))), run
    assert run.first["fix"]["proof"] == f'gpuwhy tune -- python {train} --api-key "${{YOUR_API_KEY:?}}"'
    assert "in decode()" in run.words
    assert all(row["location"]["file"] == str(train) for row in run.report["lines"] if row["kind"] == "loading")


def test_a_function_that_makes_the_loader_is_given_its_own_option(gpu):
    loaders = """
    train, valid = photolib.batches(photolib.Photos(48)), []"""

    run = watch(gpu, "python", with_library(gpu, loaders))

    (edit,) = run.first["fix"]["edits"]
    assert (run.first["id"], edit["code"].rstrip("0123456789)")) == ("input-bound", "batches(..., jobs="), run


def test_timms_loader_is_changed_through_its_own_options(gpu):
    train = script(
        gpu,
        """
        import time, torch
        from PIL import Image
        from planted import learn, on_gpu
        from timm.data import create_loader

        class Photos(torch.utils.data.Dataset):
            def __len__(self):
                return 120

            def __getitem__(self, index):
                time.sleep(0.02)
                return self.transform(Image.new("RGB", (8, 8))), 0

        model, _ = on_gpu(20)
        loader = create_loader(Photos(), 8, 4, num_workers=0, persistent_workers=False)
        for images, _ in loader:
            learn(model, images).item()
        """,
    )
    before = watch(gpu, "python", train)
    assert before.first["fix"]["edits"][0]["code"].startswith("loader = create_loader(Photos(), 8, 4, num_workers="), (
        before
    )

    advice.apply(before.first)

    assert watch(gpu, "python", train).metrics["step_ms"] < before.metrics["step_ms"] / 1.5


GPT = """
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
    model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=VOCABULARY, eos_token_id=None))
"""


def trainer(machine, options, vocabulary=64):
    training = f"""
    rows = [{{"input_ids": [1] * 8, "labels": [1] * 8}}] * 96
    arguments = TrainingArguments(
        "out", per_device_train_batch_size=1, num_train_epochs=1, report_to=[], {options}
    )
    Trainer(model, arguments, train_dataset=rows).train()
    """
    return script(machine, GPT.replace("VOCABULARY", str(vocabulary)) + training)


def test_accumulated_batches_are_merged_where_they_fit(gpu):
    train = trainer(gpu, 'gradient_accumulation_steps=4, gradient_checkpointing=True, save_strategy="no"')

    run = watch(gpu, "python", train)

    assert (run.first["id"], place(run.first)) == ("launch-bound", ("train.py", line_of(train, "arguments ="))), run
    assert all(words in run.words for words in ("per_device_train_batch_size=4", "gradient_accumulation_steps=1"))
    assert "changes training" not in run.words
    assert "Gradient checkpointing" in run.words


def test_trainers_checkpoints_are_put_down_to_its_arguments(gpu):
    train = trainer(gpu, "save_steps=2, save_total_limit=1, max_steps=16", vocabulary=200_000)

    run = watch(gpu, "python", train)

    found = run.finding("host-bound")
    assert place(found) == ("train.py", line_of(train, "arguments =")), run
    assert "save_steps" in found["fix"]["text"]
    assert ".save" in found["evidence"][0]


GENERATING = """
    model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    for _ in range(PROMPTS):
        model.generate(torch.ones(1, 4, dtype=torch.long, device=model.device), max_new_tokens=10, pad_token_id=0)
"""


def test_generate_is_told_to_batch_its_prompts_and_not_to_compile(gpu):
    """torch.compile(model) would leave model.generate as it is."""
    train = script(gpu, GPT.replace("VOCABULARY", "64") + GENERATING.replace("PROMPTS", "80"))

    run = watch(gpu, "python", train)

    words = run.finding("launch-bound")["fix"]["text"]
    assert "many prompts at once" in words
    assert "compile" not in words
    assert "changes training" not in gpu.gpuwhy("show", "--verbose").stdout


SCALED = """
    import sys, torch
    from planted import Net
    front, back = Net(20).cuda(), torch.nn.Sequential(*[torch.nn.Linear(2, 2) for _ in range(100)]).cuda()
    optimizer = torch.optim.AdamW([*front.parameters(), *back.parameters()], **eval(sys.argv[1]))
    scaler, x = torch.amp.GradScaler(), torch.zeros(4, 8, device="cuda")
    for step in range(80):
        if step == 10:
            torch.cuda.synchronize()
        scaler.scale(back(front(x)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
"""


def test_the_wait_in_a_grad_scaler_is_cured_by_a_fused_optimizer(gpu):
    train, jobs = script(gpu, SCALED), {"PYTHONPATH": str(JOBS)}
    before = watch(gpu, "python", train, "dict(foreach=False)", env=jobs)
    stall = before.finding("sync-stall")
    assert place(stall) == ("train.py", line_of(train, "scaler.step")) and "fused=True" in stall["fix"]["text"], before

    after = watch(gpu, "python", train, "dict(fused=True)", env=jobs)
    assert "sync-stall" not in after.ids and after.metrics["step_ms"] < before.metrics["step_ms"], after


def test_a_launch_queue_that_fills_during_a_held_step_is_no_wait(gpu):
    deep = """
    import torch
    model = torch.nn.Sequential(*[torch.nn.ReLU() for _ in range(2500)], torch.nn.Linear(8, 2)).cuda()
    x = torch.zeros(4, 8, device="cuda")
    for _ in range(60):
        model(x).sum().backward()
    """
    run = watch(gpu, "python", script(gpu, deep))

    assert run.first["id"] == "launch-bound", run
    assert "sync-stall" not in run.ids


def test_programs_that_take_the_cores_midway_are_no_slowdown_of_the_jobs(gpu):
    crowded = """
    import os, subprocess, sys, time
    from planted import learn, on_gpu
    model, x = on_gpu(1)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    hog = [sys.executable, "-S", "-c", "while True: pass"]
    hogs = []
    try:
        for step in range(64):
            hogs += [subprocess.Popen(hog) for _ in range(6 * (step == 30))]
            end = time.thread_time() + (0.005 if step < 30 else 0.013)  # as threads that spin for their team do
            while time.thread_time() < end: pass
            learn(model, x).item()
    finally:
        for one in hogs:
            one.kill()
    """
    run = watch(gpu, "python", script(gpu, crowded))

    assert "host-bound" in run.ids, run
    assert "slowdown-during-run" not in run.ids
