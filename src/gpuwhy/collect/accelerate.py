"""What `accelerate launch` would do about GPUs: its flags, and else its config file."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Mapping, Sequence

from gpuwhy.collect.files import home_of
from gpuwhy.collect.yaml_entries import Entry, UnreadableYamlError, entries_of
from gpuwhy.decoding import decode
from gpuwhy.facts.launch import Accelerate, Setting
from gpuwhy.location import Location, file_name
from gpuwhy.probe.names import CHOICE_VARIABLE

_LAUNCHERS = ("accelerate-launch", "accelerate.commands.launch")
# The options that take no value. The first word that belongs to no option is the script.
_SWITCHES = {
    *("-h", "--help", "-q", "--quiet", "-m", "--module", "--no_python", "--debug", "--cpu", "--multi_gpu", "--tpu"),
    *(
        "--ipex",
        "--use_xpu",
        "--use_mps_device",
        "--fp16",
        "--enable_cpu_affinity",
        "--same_network",
        "--use_deepspeed",
    ),
    *("--use_fsdp", "--use_megatron_lm", "--use_parallelism_config", "--downcast_bf16", "--tpu_cluster"),
    *("--no_tpu_cluster", "--tpu_use_sudo", "--dynamo_use_fullgraph", "--dynamo_use_dynamic"),
    *("--dynamo_use_regional_compilation", "--fp8_use_autocast_during_eval"),
}
_LARGEST_CONFIG = 1 << 20


def default_config(environ: Mapping[str, str]) -> Path:
    cache = environ.get("XDG_CACHE_HOME", "~/.cache")
    folder = environ.get("HF_HOME", os.path.join(cache, "huggingface"))
    folder = str(home_of(environ)) + folder[1:] if re.match(r"~($|[/\\])", folder) else folder
    return Path(folder) / "accelerate" / "default_config.yaml"


def from_default_config(environ: Mapping[str, str]) -> Accelerate | None:
    path = default_config(environ)
    return read_config(path) if os.path.lexists(path) else None


def from_command(argv: Sequence[str], environ: Mapping[str, str], cwd: str | Path) -> Accelerate | None:
    """None for a command that is not `accelerate launch`."""
    flags = _flags(argv)
    if flags is None:
        return None
    facts = Accelerate()
    if "--config_file" in flags:
        facts = read_config(Path(cwd) / flags["--config_file"])
    elif "--cpu" not in flags:
        facts = from_default_config(environ) or facts
    if "--gpu_ids" in flags:
        facts = replace(facts, gpu_ids=Setting(flags["--gpu_ids"], "launcher-flag"), gpu_ids_is_text=True)
    if environ.get(CHOICE_VARIABLE):  # `gpuwhy run --gpu` overrides these
        facts = replace(facts, gpu_ids=None, gpu_ids_is_text=True, use_cpu=None)
    if "--cpu" in flags:
        facts = replace(facts, use_cpu=Setting("true", "launcher-flag"))
    return replace(facts, multi_gpu=True) if "--multi_gpu" in flags else facts


def read_config(path: Path) -> Accelerate:
    name = os.path.abspath(path)
    try:
        if os.path.exists(path) and (not path.is_file() or path.stat().st_size > _LARGEST_CONFIG):
            return Accelerate(name, error=f"{name} is not a config file.")
        data = path.read_bytes()
        entries = entries_of(decode(data))
    except OSError as error:
        return Accelerate(name, error=f"{name} cannot be read: {error.strerror}.")
    except UnreadableYamlError as error:
        return Accelerate(name, error=f"{name} {error}. Correct it, or run `accelerate config` again.")
    gpu_ids, kind = entries.get("gpu_ids"), entries["distributed_type"].value if "distributed_type" in entries else ""
    not_utf8 = data.decode(errors="ignore").encode() != data
    return Accelerate(
        config_file=name,
        gpu_ids=_setting(name, gpu_ids),
        use_cpu=_setting(name, entries.get("use_cpu")),
        gpu_ids_is_text=gpu_ids is None or gpu_ids.kind in ("str", "null"),
        multi_gpu=kind == "MULTI_GPU",
        multi_cpu=kind == "MULTI_CPU",
        error=f"{name} is not saved as UTF-8, which is all that Accelerate reads." if not_utf8 else None,
    )


def _setting(file: str, entry: Entry | None) -> Setting | None:
    if entry is None or entry.kind == "null":
        return None
    return Setting(entry.value, "launcher-config", Location(file, entry.line, entry.code))


def _flags(argv: Sequence[str]) -> dict[str, str] | None:
    names = [re.sub(r"\.exe$", "", file_name(word)) for word in argv]
    for index, name in enumerate(names):
        if name in _LAUNCHERS:
            return _options(list(argv[index + 1 :]))
        if name in ("accelerate", "accelerate.commands.accelerate_cli") and names[index + 1 : index + 2] == ["launch"]:
            return _options(list(argv[index + 2 :]))
    return None


def _options(words: list[str]) -> dict[str, str]:
    options = {}
    while words and words[0].startswith("-"):
        name, equals, value = words.pop(0).partition("=")
        name = name[:2] + name[2:].replace("-", "_")  # Accelerate takes both spellings
        if not equals and name not in _SWITCHES and words and not words[0].startswith("--"):
            value = words.pop(0)
        options[name] = value
    return options
