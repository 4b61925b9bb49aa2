"""Runs ordinary jobs under gpuwhy, compares utilization with the simulator's, follows the advice, and times both.

    python benchmarks/real_jobs.py [--reports] [NAME...]

The jobs in tests/jobs/real were not written to trigger a rule. They download five pretrained models from the Hugging
Face Hub, 1.3 GB in all. Printed changes are applied as printed. Advice in words is followed as `BY_HAND` says.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from huggingface_hub import constants, snapshot_download

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from gpuwhy.analyse import subjects
from gpuwhy.analyse.steady import steady_part
from support import advice, samples
from support.catalogue import JOBS
from support.machines import SimulatedMachine
from support.runs import watch
from support.truth import SimulatedKernels, kernel_seconds

MODELS = (
    *("distilbert/distilbert-base-uncased", "distilbert/distilgpt2", "openai-community/gpt2"),
    *("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"),
)
COMMANDS = {
    **{name: [f"{name}.py"] for name in ("resnet_folder", "timm_model", "trainer_distilbert", "lora_peft")},
    **{name: [f"{name}.py"] for name in ("diffusers_unet", "fastai_vision", "lightning_classifier", "generate_loop")},
    "mmengine_runner": ["mmengine_runner.py", "mmengine_config.py"],
}


def smaller_photos(folder, command):
    samples.shrink_photos(folder / "photos")


def larger_batch(folder, command):
    edit(folder / command[0], r'("--batch-size", type=int, default=)(\d+)', lambda m: f"{m[1]}{4 * int(m[2])}")


def fewer_checkpoints(folder, command):
    edit(folder / command[0], 'save_strategy="epoch"', 'save_strategy="steps", save_steps=500, save_only_model=True')


def edit(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text())
    assert count, f"{file.name} has no {pattern}"
    file.write_text(text)


BY_HAND = {
    "Make each sample cheaper": smaller_photos,
    "Raise the batch size": larger_batch,
    "as with a larger batch": larger_batch,
    "many prompts at once": larger_batch,
    "Have Trainer save less often": fewer_checkpoints,
}


def seconds(machine, command):
    done = machine.run("python", *command)
    assert done.returncode == 0, done.stderr[-3000:]
    return float(re.search(r"finished in ([\d.]+) s", done.stdout)[1])


def follow(finding, folder, command):
    """Return what was done."""
    if finding["fix"]["edits"]:
        advice.apply(finding)
        return "as printed"
    act = next((act for words, act in BY_HAND.items() if words in finding["fix"]["text"]), None)
    if act:
        act(folder, command)
    return act and act.__name__.replace("_", " ")


def measure(command, folder, data, reports):
    machine = SimulatedMachine(folder, "t4")
    machine.env["HF_HUB_CACHE"] = constants.HF_HUB_CACHE
    for source in (data, JOBS / "real"):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    with SimulatedKernels(machine) as kernels:
        run = watch(machine, "python", *command)
    if reports:
        print(machine.gpuwhy("show").stdout)
    windows = steady_part(subjects([Path(run.metrics["record"])])[0].process).windows
    true = kernel_seconds(kernels.curve(), windows) / sum(end - start for start, end in windows)
    row = f"{'+'.join(run.ids) or 'healthy':32}{run.metrics['gpu_busy']:<6.2f}{true:<6.2f}"
    if not run.ids:
        return row
    before = seconds(machine, command)
    done = follow(run.first, folder, command)
    gain = f"{before / seconds(machine, command):.2f}" if done else "-"
    return f"{row}{run.first['data'].get('speedup', 0):<9.2f}{gain:8}{done or 'not followed'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reports", action="store_true", help="print each report too")
    parser.add_argument("names", nargs="*", choices=[[], *COMMANDS], metavar="NAME")
    options = parser.parse_args()
    for name in MODELS:
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"])
    print(f"Simulated T4, {len(os.sched_getaffinity(0))} cores. The gain is the job's own time before over after.")
    print(f"{'job':22}{'found':32}{'busy':6}{'true':6}{'ceiling':9}{'gain':8}advice")
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        samples.write_photos(data / "photos")
        samples.write_texts(data / "texts.csv")
        for name in options.names or COMMANDS:
            print(f"{name:22}{measure(COMMANDS[name], Path(scratch, name), data, options.reports)}", flush=True)
            shutil.rmtree(Path(scratch, name))


if __name__ == "__main__":
    main()
