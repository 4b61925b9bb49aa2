"""Works around two side effects of a trial's barrier: copies of mapped files, and renames that fail."""

from __future__ import annotations

import errno
import os
from typing import Any

from ..imports import Imports
from .file_wrappers import replaced

LARGE = 64 << 20


def map_without_copying(imports: Imports, began: float) -> None:
    """`np.memmap` opens for update by default, so a whole dataset would be copied, and then be read from the copy."""

    def new(original: Any, kind: type, filename: Any, *args: Any, **kwargs: Any) -> Any:
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r+")
        if mode in ("r+", "readwrite") and isinstance(filename, (str, os.PathLike)) and os.path.isfile(filename):
            found = os.stat(filename)
            if found.st_size > LARGE and found.st_mtime < began:  # its changes stay in this process's memory
                args, kwargs = ((args[0], "c", *args[2:]), kwargs) if len(args) > 1 else (args, {**kwargs, "mode": "c"})
        return original(kind, filename, *args, **kwargs)

    def attach(numpy: Any) -> None:
        if hasattr(numpy, "memmap"):
            numpy.memmap.__new__ = staticmethod(replaced(numpy.memmap.__new__, new))

    imports.after("numpy", attach)


def move_across_overlays() -> None:
    """Two folders of one disk may lie in two overlays, and a user's overlay cannot rename a folder that it covers."""

    def move(original: Any, src: Any, dst: Any, **folders: Any) -> None:
        try:
            original(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or any(folder is not None for folder in folders.values()):
                raise
            import shutil

            if os.path.isdir(src) and not os.path.islink(src):
                shutil.copytree(src, dst, symlinks=True, dirs_exist_ok=True)
                shutil.rmtree(src)
            else:
                shutil.copy2(src, dst, follow_symlinks=False)
                os.unlink(src)

    os.rename, os.replace = replaced(os.rename, move), replaced(os.replace, move)
