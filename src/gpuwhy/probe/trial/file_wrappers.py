"""Wraps Python's file functions, so that a write which the barrier would deny is redirected and the trial goes on.

This is no barrier itself. Under an overlay it is not used.
"""

from __future__ import annotations

import builtins
import functools
import io
import os
import sys
from typing import Any, Callable

from ..imports import Imports
from ..tracebacks import drop_wrapper_frame, hide_frames
from .file_log import FileLog
from .redirect import WRITING, Redirector

_NEW = os.O_WRONLY | os.O_CREAT
_FLAGS = {"w": _NEW | os.O_TRUNC, "a": _NEW | os.O_APPEND, "x": _NEW | os.O_EXCL, "+": os.O_RDWR}
# Calls that write a file from native code: module, function, the position and name of the path, and the mode.
_NATIVE_WRITERS = (
    ("torch.serialization", "_open_zipfile_writer", 0, "name_or_buffer", "w"),
    ("torch.jit._script", "RecursiveScriptModule.save", 1, "f", "w"),
    ("safetensors.torch", "serialize_file", 1, "filename", "w"),
    ("safetensors.numpy", "serialize_file", 1, "filename", "w"),
    ("cv2", "imwrite", 0, "filename", "w"),
    ("sqlite3", "connect", 0, "database", "a"),
)


def _resolved(path: Any, folder: int | None = None, follow: bool = True) -> str | None:
    """None for a descriptor or a buffer."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    whole = os.path.join("" if folder is None else _folder_of(folder), os.fsdecode(path))
    parent, name = os.path.split(whole.rstrip(os.sep))
    return os.path.realpath(whole) if follow else os.path.join(os.path.realpath(parent), name)


def _folder_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, 50, bytes(1024)).partition(b"\0")[0])  # F_GETPATH
    return f"/proc/self/fd/{descriptor}"


class FileWrappers:
    def __init__(self, record: str) -> None:
        self._log = FileLog(record)
        self._redirector = Redirector(self._log)
        self._redirected: set[str] = set()  # the last parts of their names, so that no other read is slowed down

    def start(self, imports: Imports) -> None:
        builtins.open = io.open = replaced(io.open, self._open)
        if sys.platform == "win32":  # without this, shutil copies by opening the files
            vars(__import__("_winapi")).pop("CopyFile2", None)
        wrappers: dict[Callable[..., Any], tuple[str, ...]] = {
            self._open_descriptor: ("open",),
            self._remove: ("remove", "unlink", "rmdir"),
            self._move: ("rename", "replace"),
            self._make_folder: ("mkdir",),
            self._symbolic_link: ("symlink",),
            self._hard_link: ("link",),
            self._describe: ("utime", "chmod"),
        }
        for wrapper, functions in wrappers.items():
            for name in functions:
                setattr(os, name, replaced(getattr(os, name), wrapper))
        for module, *writer in _NATIVE_WRITERS:
            imports.after(module, functools.partial(self._follow_native, *writer))  # type: ignore[arg-type]

    def _target(self, file: Any, flags: int, folder: int | None = None) -> Any:
        """What to open in its place."""
        if not isinstance(file, (str, bytes, os.PathLike)):
            return file
        if not flags & WRITING and (not self._redirected or _name(file) not in self._redirected):
            return file
        path = _resolved(file, folder) or ""
        if self._log.ignores(path) or os.fsdecode(file).upper() in ("NUL", "CON", ":MEMORY:"):
            return file
        target = self._redirector.for_writing(path, flags) if flags & WRITING else self._redirector.current(path)
        if target == path:
            return file
        self._redirected.add(_name(file))
        return target

    def _open(self, original: Any, file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
        flags = 0
        for letter in mode if isinstance(mode, str) else "":
            flags |= _FLAGS.get(letter, 0)
        target = self._target(file, flags)
        return original(target, mode.replace("x", "w") if target is not file else mode, *args, **kwargs)

    def _open_descriptor(self, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        target = self._target(path, flags, kwargs.get("dir_fd"))
        return original(target, flags if target is path else flags & ~os.O_EXCL, *args, **kwargs)

    def _remove(self, original: Any, path: Any, *, dir_fd: int | None = None) -> None:
        if not self._redirector.removes(_resolved(path, dir_fd, follow=False) or ""):
            original(path, dir_fd=dir_fd)

    def _move(self, original: Any, src: Any, dst: Any, **folders: Any) -> None:
        source = _resolved(src, folders.get("src_dir_fd"), follow=False) or ""
        if self._redirector.moves(source, _resolved(dst, folders.get("dst_dir_fd"), follow=False) or ""):
            self._redirected.add(_name(dst))
        else:
            original(src, dst, **folders)

    def _make_folder(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if not self._redirector.makes_folder(_resolved(path, kwargs.get("dir_fd"), follow=False) or ""):
            original(path, *args, **kwargs)

    def _symbolic_link(self, original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        if not self._redirector.makes_folder(_resolved(dst, kwargs.get("dir_fd"), follow=False) or ""):
            original(src, dst, *args, **kwargs)

    def _hard_link(self, original: Any, src: Any, dst: Any, **options: Any) -> None:
        source = _resolved(src, options.get("src_dir_fd")) or ""
        if not self._redirector.links(source, _resolved(dst, options.get("dst_dir_fd"), follow=False) or ""):
            original(src, dst, **options)

    def _describe(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        """A protected file keeps its times and permissions, as when `shutil.copy2` has written its shadow file."""
        if not self._log.protects(_resolved(path, kwargs.get("dir_fd")) or ""):
            original(path, *args, **kwargs)

    def _follow_native(self, call: str, position: int, keyword: str, mode: str, module: Any) -> None:
        def write(original: Any, *args: Any, **kwargs: Any) -> Any:
            given = list(args)
            holder: Any = given if len(given) > position else kwargs
            key = position if holder is given else keyword
            if (holder is given or key in kwargs) and not kwargs.get("uri"):
                holder[key] = self._target(holder[key], _FLAGS[mode])
            return original(*given, **kwargs)

        *owners, name = call.split(".")
        owner = functools.reduce(lambda owner, name: getattr(owner, name, None), owners, module)
        if hasattr(owner, name):
            replacement = replaced(getattr(owner, name), write)
            setattr(owner, name, (lambda *args, **kwargs: replacement(*args, **kwargs)) if owners else replacement)


def _name(file: Any) -> str:
    return os.path.basename(os.fsdecode(file)).lower()


def replaced(original: Any, instead: Callable[..., Any]) -> Any:
    """Like the built-in function that it replaces, the result does not become a method when a class holds it."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return instead(original, *args, **kwargs)
        except BaseException as error:
            drop_wrapper_frame(error)
            raise

    return functools.update_wrapper(_Function(hide_frames(wrapper)), original)


class _Function(functools.partial):  # type: ignore[type-arg]
    def __get__(self, *_: object) -> _Function:
        return self

    def __reduce__(self) -> Any:
        return self.__name__  # type: ignore[attr-defined]
