"""A Windows laptop: the real Windows CPython under Wine, and stand-ins for what only real hardware has."""

import json
import os
import pty
import select
import subprocess
import termios
import time
import tty
from dataclasses import dataclass, field
from pathlib import Path

import pyte

from support.machines import Machine
from support.schema import validate_output
from support.standins import Environment

LANE = Path(os.environ.get("GPUWHY_WINE_LANE", ""))  # made by scripts/test-windows
DRIVE = LANE / "prefix" / "drive_c"
PYTHON = LANE / "python" / "python.exe"
AWKWARD = "Jürgen's Ω folder"  # with spaces, a letter of cp1252, and one beyond it
MIB, GIB = 1 << 20, 1 << 30
INTEGRATED_LUID = 0xC3A1
DEVICES = {  # its description, and its place on the bus
    r"PCI\VEN_8086&DEV_9A49\1": ("@oem4.inf,%itgl%;Intel(R) Iris(R) Xe Graphics", "0,2,0"),
    r"PCI\VEN_10DE&DEV_2520\2": ("@oem7.inf,%nvidia_dev.2520%;NVIDIA GeForce RTX 3060", "1,0,0"),
}


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class WindowsEnvironment(Environment):
    """A real virtual environment, whose python.exe is only a launcher."""

    def __init__(self, prefix, *options):
        self.prefix, self.python = Path(prefix), Path(prefix, "Scripts", "python.exe")
        self.site = self.prefix / "Lib" / "site-packages"
        wine(PYTHON, "-m", "venv", "--without-pip", *options, windows_path(prefix))


def wine(*command):
    result = subprocess.run(["wine", *command], stdin=subprocess.DEVNULL, capture_output=True, timeout=240)
    assert result.returncode == 0, result


@dataclass
class Process:
    pid: int
    dedicated: int
    shared: int = 64 * MIB
    engines: dict = field(default_factory=dict)  # percentages


@dataclass
class Card:
    name: str = "NVIDIA GeForce RTX 3060"
    bus: int = 1
    used: int = 300 * MIB
    busy: int = 0
    processes: tuple = ()
    tells_luid: bool = True

    @property
    def luid(self):
        return 1 << 32 | 0xD0E0 + self.bus

    def lines(self, index):
        uuid = f"GPU-{self.bus:08x}-0000-4000-8000-00000000c0de"
        yield f"card {uuid} {self.bus} {self.luid * self.tells_luid} {6 * GIB} {self.used} {self.busy} 0 {self.name}"
        yield from (f"process {index} {process.pid}" for process in self.processes)
        yield from counter_lines(self.luid, self.used, self.processes)


def counter_lines(luid, used, processes):
    adapter = f"luid_0x{luid >> 32:08X}_0x{luid & 0xFFFFFFFF:08X}_phys_0"
    yield rf"counter \GPU Adapter Memory(*)\Dedicated Usage|{adapter}|{used}"
    for process in processes:
        instance = f"pid_{process.pid}_{adapter}"
        yield rf"counter \GPU Process Memory(*)\Dedicated Usage|{instance}|{process.dedicated}"
        yield rf"counter \GPU Process Memory(*)\Shared Usage|{instance}|{process.shared}"
        for number, (kind, share) in enumerate(process.engines.items()):
            yield rf"counter \GPU Engine(*)\Utilization Percentage|{instance}_eng_{number}_engtype_{kind}|{share}"


class Laptop(Machine):
    """Its pipes are cp1252, as those of a Western Windows are. Paths given to it become Windows' own."""

    def __init__(self, folder, program):
        super().__init__(Path(folder, AWKWARD))
        self.program, self._file = program, self.folder / "machine.txt"
        self.env = {name: value for name, value in self.env.items() if not name.startswith(("PIP_", "PYTHON"))}
        self.env["WINEDLLOVERRIDES"] += ";pdh,cfgmgr32=n"
        self.env.update(STANDIN_MACHINE=windows_path(self._file), HF_HOME=windows_path(self.home / "hf"))
        self.has(Card())

    def has(self, *cards, on_integrated=()):
        lines = [line for index, card in enumerate(cards) for line in card.lines(index)]
        lines += [*counter_lines(INTEGRATED_LUID, 0, on_integrated), *(f"device {device}" for device in DEVICES)]
        draft = self._file.with_suffix(".new")
        draft.write_text("\n".join(lines) + "\n")
        draft.replace(self._file)

    def activate(self, environment):
        self.env.update(WINEPATH=windows_path(environment.python.parent), VIRTUAL_ENV=windows_path(environment.prefix))

    def start(self, *command, **options):
        return super().start(*_under_wine(command), **options)

    def run(self, *command, **options):
        return super().run(*_under_wine(command), **{"encoding": "cp1252", **options})

    def gpuwhy(self, *arguments, **options):
        done = self.run(self.program, *arguments, **options)
        validate_output(done.stdout)
        return done

    def report(self, command, *arguments, **options):
        result = self.gpuwhy(command, "--format", "json", *arguments, **options)
        assert result.stdout and "Traceback" not in result.stderr, result.stderr
        return json.loads(result.stdout)


def _under_wine(command):
    return ["wine", *(windows_path(word) if isinstance(word, Path) else word for word in command)]


class Console:
    """A command in Wine's console, which has the interface of Windows' legacy one, drawn by a terminal emulator."""

    def __init__(self, laptop, *command, **options):
        self._began, self._screen = time.time(), pyte.Screen(80, 50)
        self._stream = pyte.ByteStream(self._screen)
        self._keyboard, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (50, 80))
        self.process = laptop.start(*command, preexec_fn=lambda: os.login_tty(terminal), close_fds=False, **options)
        os.close(terminal)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)

    @property
    def text(self):
        return " ".join(" ".join(self._screen.display).split())

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def enter(self, line):
        """Wine takes the terminal over only after the prompt is out. What is typed before that is garbled."""
        self.read_until(lambda: not termios.tcgetattr(self._keyboard)[tty.LFLAG] & termios.ICANON)
        self.type(f"{line}\r")

    def interrupt(self, records):
        """Ctrl-C, once gpuwhy has started its helpers: Wine deadlocks if that comes while it forks.

        They are done when a new record below this folder has a reading of the load.
        """

        def started():
            files = (file for file in records.rglob("supervisor.jsonl") if file.stat().st_mtime > self._began)
            return any(b'"load"' in file.read_bytes() for file in files)

        self.read_until(started)
        self.type("\x03")

    def wait_for(self, words):
        self.read_until(lambda: words in self.text)
        assert words in self.text, self.text

    def finish(self):
        self.read_until(lambda: self.process.poll() is not None)
        return self.process.wait(10)

    def read_until(self, done):
        deadline = time.monotonic() + 120
        while not done():
            assert time.monotonic() < deadline, self.text
            if select.select([self._keyboard], [], [], 0.2)[0]:
                try:
                    self._stream.feed(os.read(self._keyboard, 65536))
                except OSError:  # the console has closed
                    return
