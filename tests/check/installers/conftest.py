"""The slow lane of `gpuwhy fix`. scripts/test-installers installs the tools, and names their folder."""

import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def tools():
    folder = os.environ.get("GPUWHY_TEST_INSTALLERS")
    if not folder:
        pytest.skip("runs under scripts/test-installers")
    return Path(folder)
