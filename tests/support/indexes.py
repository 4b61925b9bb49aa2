"""Package indexes and a conda channel of stand-ins, served on this computer, and a machine that knows no others."""

import functools
import hashlib
import http.server
import io
import json
import os
import sys
import tarfile
import threading
from contextlib import contextmanager
from pathlib import Path

from support.standins import Environment, files_of, metadata_of, write_wheel

CUDNN = "nvidia/cudnn/library"  # one file, whichever CUDA its package is for
CU126 = {"torch": "2.14.1+cu126", "torchvision": "0.29.1+cu126"}
# For each release: its torchvision, what it needs, and its builds. That of the default index has no tag.
_RELEASES = {
    "2.14.1": ("0.29.1", ["sympy>=1.13.3"], {"default": "cu130", "cpu": "cpu", "cu126": "cu126", "rocm7.2": "rocm7.2"}),
    "2.8.0": ("0.23.0", ["sympy>=1.13.1"], {"cu128": "cu128"}),
    "2.7.1": ("0.22.1", ["sympy>=1.13.3"], {"default": "cu126", "cpu": "cpu", "cu128": "cu128"}),
    "2.6.0": ("0.21.0", ["sympy>=1.13.1"], {"default": "cu124", "cpu": "cpu"}),
}
_OTHERS = {
    "numba": ["numpy<2"],
    "vllm": ["torch==2.6.0"],
    "algebra": ["sympy==1.13.1"],
    "geometry": ["sympy<1.14"],
    "jax": ["nvidia-cudnn-cu12"],
}


def write_indexes(root):
    """As PyTorch's do, its indexes hold other packages too, in other versions than the default index."""
    for release, (vision, needs, builds) in _RELEASES.items():
        for folder, build in builds.items():
            tag = "" if folder == "default" else f"+{build}"
            library = f"nvidia-cudnn-{build[:4]}" if build[:3] == "cu1" else "triton-rocm" * (build != "cpu")
            own = [f"{library}==9.0; sys_platform == 'linux'"] if library else []
            write_wheel(root / folder, "torch", release + tag, needs + own, files_of("torch", f"{release}+{build}"))
            write_wheel(root / folder, "torchvision", vision + tag, [f"torch=={release}", "numpy"])
            if library:
                write_wheel(root / folder, library, "9.0", files={CUDNN if "cudnn" in library else "triton/a": library})
            plain = {"numpy": ["1.26.4", "2.4.0"], "sympy": ["1.13.1", "1.13.3", "1.14.0"], "requests": ["2.28.1"]}
            for name, offered in plain.items():
                for version in offered:
                    write_wheel(root / folder, name, version)
    write_wheel(root / "default", "requests", "2.32.5")
    for name, needs in _OTHERS.items():
        write_wheel(root / "default", name, "1.0", needs)


def write_channel(root):
    """A small conda-forge for two platforms. Its python is a virtual environment of the tests' own."""
    version = ".".join(map(str, sys.version_info[:2]))
    site, base = f"lib/python{version}/site-packages", Path(sys._base_executable).resolve()

    def module(name, release, build=None):
        files = {**files_of(name, build or release), f"{name}-{release}.dist-info/METADATA": metadata_of(name, release)}
        files[f"{name}-{release}.dist-info/INSTALLER"] = "conda"
        return {f"{site}/{path}": text for path, text in files.items()}

    start = f'#!/bin/sh\n__PYVENV_LAUNCHER__="$0" exec {base} "$@"\n'
    python = {"bin/python": start, f"bin/python{version}": start, "pyvenv.cfg": f"home = {base.parent}\n"}
    gpu = ["python", "numpy", "__cuda", "cuda-version >=12.9,<13"]
    packages = [
        ("python", f"{version}.0", "0_cpython", [], {**python, f"{site}/README.txt": ""}),
        ("cuda-version", "12.9", "0", [], {}),
        ("numpy", "1.26.4", "py_0", ["python"], module("numpy", "1.26.4")),
        ("numpy", "2.4.0", "py_0", ["python"], module("numpy", "2.4.0")),
        ("pytorch", "2.14.1", "cpu_py_0", ["python", "numpy"], module("torch", "2.14.1")),
        ("pytorch", "2.14.1", "cuda129_py_200", gpu, module("torch", "2.14.1", "2.14.1+cu129")),
        ("pytorch-gpu", "2.14.1", "cuda129_200", ["pytorch 2.14.1 cuda*"], {}),
        ("pytorch-cpu", "2.14.1", "cpu_0", ["pytorch 2.14.1 cpu*"], {}),
        ("lightning", "2.6", "py_0", ["pytorch"], module("lightning", "2.6")),
    ]
    for platform, rows in {"linux-64": packages, "osx-arm64": packages, "noarch": []}.items():
        folder = root / "conda-forge" / platform
        folder.mkdir(parents=True)
        records = dict(_conda_package(folder, *row) for row in rows if platform == "linux-64" or "cuda" not in row[2])
        (folder / "repodata.json").write_text(json.dumps({"info": {"subdir": platform}, "packages": records}))


def _conda_package(folder, name, version, build, depends, files):
    number = int(build.rpartition("_")[2]) if build[-1].isdigit() else 0
    record = {"name": name, "version": version, "build": build, "build_number": number, "depends": depends}
    record["subdir"] = folder.name
    paths = [
        {"_path": path, "path_type": "hardlink", "sha256": _sha256(text.encode()), "size_in_bytes": len(text)}
        for path, text in files.items()
    ]
    info = {"info/index.json": json.dumps(record), "info/files": "".join(f"{path}\n" for path in files)}
    info["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1})
    file = folder / f"{name}-{version}-{build}.tar.bz2"
    with tarfile.open(file, "w:bz2") as archive:
        for path, text in {**info, **files}.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text), 0o755 if path.startswith("bin/") else 0o644
            archive.addfile(member, io.BytesIO(text.encode()))
    data = file.read_bytes()
    return file.name, {**record, "sha256": _sha256(data), "md5": hashlib.md5(data).hexdigest(), "size": len(data)}


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.server.before(self.path):
            self.send_error(404)
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(root):
    """A test may set `before`, which is called with each path asked for, and refuses it by returning True."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=root)) as server:
        server.before, server.url = (lambda path: False), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def connect(machine, url):
    settings = ("PIP_", "UV_", "POETRY_", "CONDA", "MAMBA_", "PIXI_", "VIRTUAL_ENV")
    machine.env = {name: value for name, value in machine.env.items() if not name.startswith(settings)}
    machine.env |= {"GPUWHY_TORCH_INDEX": url, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    machine.env |= {"PIP_INDEX_URL": f"{url}/default", "PIP_CONFIG_FILE": os.devnull}
    machine.env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "UV_DEFAULT_INDEX": f"{url}/default"}
    machine.url = url
    return machine


def succeed(machine, *command, **options):
    done = machine.run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def installed(machine, prefix, *packages, variant="default", installer="pip"):
    """An environment in which uv, being quick, has installed these. It is then marked as `installer`'s."""
    env = Environment(prefix)
    index = ("--index", f"{machine.url}/{variant}")
    succeed(machine, "uv", "pip", "install", "--link-mode=copy", "--python", env.python, *index, *packages)
    for record in env.site.glob("*.dist-info/INSTALLER"):
        record.write_text(installer)
    return env.borrow_pip() if installer == "pip" else env


def versions(prefix):
    names = (path.stem.split("-") for path in Path(prefix).glob("lib/python*/site-packages/*.dist-info"))
    return {name.replace("_", "-"): version for name, version in names}


def contents(*folders):
    """Every file and folder, but for byte code."""
    paths = (path for folder in folders for path in Path(folder).rglob("*") if "__pycache__" not in path.parts)
    return {path: _sha256(path.read_bytes()) if path.is_file() and not path.is_symlink() else None for path in paths}


def cudnn(prefix):
    return next(Path(prefix).glob(f"lib/python*/site-packages/{CUDNN}")).read_text()


def fix(machine, prefix, *words, **options):
    """What it printed, in one line."""
    done = machine.gpuwhy("fix", "--python", prefix, *(words or ["--yes"]), **options)
    print(done.stdout, done.stderr)
    assert "Traceback" not in done.stderr
    return " ".join((done.stdout + done.stderr).split())


def undo(machine, prefix, **options):
    return fix(machine, prefix, "--undo", "--yes", **options)
