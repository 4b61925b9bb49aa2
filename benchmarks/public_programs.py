"""Runs ordinary programs under gpuwhy, started as their users start them, and pastes the first fix that has a place.

    pip install -r benchmarks/requirements.txt
    python benchmarks/public_programs.py [NAME...]

It prints each report, to be read whole, and then a table. The gain is in samples a second, after the fix over before
it. The programs download seven pretrained models from the Hugging Face Hub, 1.7 GB in all. It exits with 1 if a program
or a part of gpuwhy failed, or a pasted fix made its program no faster.
"""

import argparse
import concurrent.futures
import contextlib
import csv
import http.client
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import constants, snapshot_download

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from gpuwhy.analyse import subjects
from gpuwhy.analyse.steady import steady_part
from support import advice, samples
from support.catalogue import JOBS
from support.machines import GPUWHY, SimulatedMachine
from support.runs import show
from support.truth import SimulatedKernels, kernel_seconds

MODELS = (
    *("distilbert/distilgpt2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    *("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased", "openai-community/gpt2"),
    *("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"),
)
COMMANDS = {
    # The simulator's losses are all 0, which Ultralytics takes for a collapse once its first epochs are over.
    "yolo": "--steps 45 yolo classify train model=yolo11n-cls.yaml data=photos imgsz=128 pretrained=False workers=0",
    "trl": "trl sft --model_name_or_path distilbert/distilgpt2 --dataset_name texts --output_dir out --bf16 false "
    "--num_train_epochs 1 --report_to none",
    "ppo": "python ppo_cartpole.py",
    "encode": "python sentence_embeddings.py",
    "pipeline": "python uneven_pipeline.py",
    "hydra": "python hydra_app.py data.batch_size=32",
    "fastapi": "python -m uvicorn fastapi_server:app --port {port}",
    **{name: f"python {name}.py" for name in ("resnet_folder", "timm_model", "trainer_distilbert", "lora_peft")},
    **{name: f"python {name}.py" for name in ("diffusers_unet", "fastai_vision", "lightning_classifier")},
    "generate_loop": "python generate_loop.py",
    "mmengine_runner": "python mmengine_runner.py mmengine_config.py",
}
LOOKS_ONLY = ("nvidia-smi", "top", "gpuwhy")
CLIENTS, SECONDS_OF_LOAD = 4, 10


def write_data(folder):
    samples.write_photos(folder / "photos")
    (folder / "photos" / "valid").rename(folder / "photos" / "val")
    shutil.copytree(folder / "photos" / "val", folder / "photos" / "valid")
    samples.write_texts(folder / "texts.csv")
    (folder / "texts").mkdir()
    with open(folder / "texts.csv", newline="", encoding="utf-8") as file:
        rows = [json.dumps({"text": text}) for text, _ in csv.reader(file)]
    (folder / "texts" / "train.jsonl").write_text("\n".join(rows))


def load(server, port, photo):
    def ask():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/classify", photo, {"content-type": "image/jpeg"})
            assert connection.getresponse().status == 200

    def client(end):
        while time.time() < end:
            ask()

    while server.poll() is None:
        with contextlib.suppress(ConnectionRefusedError):
            ask()
            break
        time.sleep(0.2)
    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, [time.time() + SECONDS_OF_LOAD] * CLIENTS))
    server.send_signal(signal.SIGINT)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def judged_windows(record):
    subject = subjects([Path(record)])[0]
    if not subject.job.period:
        return steady_part(subject.process).windows
    start = subject.run.started + subject.job.startup
    return [(start, start + subject.job.period.seconds)]


def watched(machine, words, port):
    """Return its report, and whether all went well."""
    with open(machine.folder / "log", "w") as log:
        job = machine.start(*GPUWHY, "run", *words, stdout=log, stderr=subprocess.STDOUT)
        if str(port) in words:
            load(job, port, next(machine.folder.rglob("*.jpg")).read_bytes())
        ended_well = job.wait() in (0, -signal.SIGINT)
    print(f"$ gpuwhy run {shlex.join(words)}\n{machine.gpuwhy('show').stdout}", flush=True)
    if not ended_well:
        print((machine.folder / "log").read_text()[-2000:])
    run = show(machine)
    return run, ended_well and not run.report["unknown"]


def rate(run):
    return run.metrics["samples_per_s"] or run.metrics["steps_per_s"]


def can_be_pasted(finding):
    fix = finding["fix"]
    changes = fix["edits"] or any(not command.startswith(LOOKS_ONLY) for command in fix["commands"])
    return finding["data"].get("speedup") and changes and all(edit["location"] for edit in fix["edits"])


def paste(machine, run, words, port):
    """Return the expected and the measured gain of the first fix that can be pasted, and whether all went well."""
    finding = next(filter(can_be_pasted, run.report["findings"]), None)
    if not finding or not run.metrics["steps_per_s"]:
        return "advice in words" if run.problems else "", True
    fix = finding["fix"]
    own = [command for command in fix["commands"] if not command.startswith("export ")]
    machine.env.update(advice.apply({"fix": {**fix, "commands": set(fix["commands"]) - set(own)}}))
    limit = words[:2] if words[0] == "--steps" else []
    after, well = watched(machine, [*limit, *shlex.split(own[0])] if own else words, port)
    gain = rate(after) / rate(run) if well else 0
    expected = finding["data"].get("expected_speedup")
    return f"{finding['id']:16}{'Run' if own else 'Change':8}{expected or '-':<10}{gain:.2f}", gain > 1


def measure(name, folder, data):
    """Return its row of the table, and whether all went well."""
    machine, port = SimulatedMachine(folder, "t4"), free_port()
    machine.env.update(HF_HUB_CACHE=constants.HF_HUB_CACHE, YOLO_OFFLINE="true")
    for source in (data, JOBS / "real"):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    words = COMMANDS[name].format(port=port).split()
    with SimulatedKernels(machine) as kernels:
        run, well = watched(machine, words, port)
    length = len(re.findall(r"\S*\w\S*", machine.gpuwhy("show").stdout))
    windows, busy = judged_windows(run.metrics["record"]), run.metrics["gpu_busy"]
    true = windows and kernel_seconds(kernels.curve(), windows) / sum(end - start for start, end in windows)
    figures = "" if busy is None else f"{busy:<7.2f}{true:.2f}"
    pasted, faster = paste(machine, run, words, port)
    row = f"{name:22}{'+'.join(run.ids) or run.report['status']:40}{length:<7}{figures:13}{pasted}"
    print(row, end="\n\n", flush=True)
    return row, well and faster


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=[[], *COMMANDS], metavar="NAME")
    names = parser.parse_args().names or COMMANDS
    for model in MODELS:
        snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["o*/*"])
    with tempfile.TemporaryDirectory() as scratch:
        write_data(Path(scratch, "data"))
        rows, well = zip(*[measure(name, Path(scratch, name), Path(scratch, "data")) for name in names], strict=True)
    header = f"{'program':22}{'found':40}{'words':7}{'util.':7}{'true':6}{'pasted':24}{'expected':10}gain"
    print(f"Simulated T4, {len(os.sched_getaffinity(0))} cores.", header, *rows, sep="\n")
    return not all(well)


if __name__ == "__main__":
    sys.exit(main())
