"""Python imports this at start-up when `gpuwhy run` has put its folder on PYTHONPATH.

It takes the folder off `sys.path` again, starts the probe, and then runs the `sitecustomize` that it hid.
Any Python that the job starts reads this file, so its syntax must suit them all.
"""

import os
import sys

PACKAGE = "_gpuwhy_probe"  # the job's Python may hold another gpuwhy, or none


def _start_probe(folder):  # type: (str) -> None
    if sys.version_info < (3, 8) or PACKAGE in sys.modules:
        return
    package = sys.modules[PACKAGE] = type(sys)(PACKAGE)
    package.__path__ = [folder]
    __import__(PACKAGE + ".bootstrap", fromlist=["start"]).start()


def _leave_path(here):  # type: (str) -> None
    """`PYTHONPATH=$PYTHONPATH:src` with none set makes an empty entry, which means the current folder.

    Our folder then stands where that entry would have.
    """

    def same(one, other):  # type: (str, str) -> bool
        return os.path.normcase(os.path.abspath(one)) == os.path.normcase(other)

    entries = os.environ.get("PYTHONPATH", here).split(os.pathsep)
    try:
        added_to = os.environ.get("GPUWHY_NO_PYTHONPATH") and not all(same(entry, here) for entry in entries)
        if added_to:
            current = os.getcwd()
            first = next(index for index, entry in enumerate(sys.path) if same(entry, here) or same(entry, current))
            sys.path[first:] = [current] + [entry for entry in sys.path[first:] if not same(entry, current)]
    except (OSError, StopIteration):
        pass
    sys.path[:] = [entry for entry in sys.path if not same(entry, here)]


def _main():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    _leave_path(here)
    try:
        _start_probe(os.path.dirname(here))
    except Exception as error:
        sys.stderr.write("gpuwhy: the probe did not start, so this process runs unwatched: " + repr(error) + "\n")
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)  # the import that is running this file expects to find it there


_main()
