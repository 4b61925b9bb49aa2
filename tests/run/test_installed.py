"""gpuwhy as pip, pipx and uv install it, and the demo."""

import zipfile

import pytest

from support import installs


@pytest.mark.timed
def test_the_demo_finds_its_slow_line(gpu):
    done = gpu.gpuwhy("demo")
    assert done.returncode == 0
    assert done.stderr.index("Training runs on the GPU") < done.stderr.index("[input-bound]")
    assert "bz2.decompress" in done.stderr
    assert "no verdict on your set-up" in " ".join(done.stderr.split())


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return installs.sources(tmp_path_factory.mktemp("sources"))


@pytest.mark.timed
@pytest.mark.parametrize(
    ("installer", "source", "slow"), [("pip", "wheel", "demo"), ("pipx", "git", ""), ("uv tool", "git", "tune")]
)
def test_installed_it_brings_no_torch_and_uses_the_users(bare, sources, installer, source, slow):
    """benchmarks/installed.py tries every command with every installer and source."""
    assert not [name for name in zipfile.ZipFile(sources["wheel"]).namelist() if not name.startswith("gpuwhy")]
    gpuwhy = installs.install(bare, installer, sources[source])
    installs.try_commands(bare, gpuwhy, [slow])
    without = bare.run(gpuwhy, "demo", env={"PATH": str(gpuwhy.parent)})
    assert (without.returncode, "demo extra" in without.stderr) == (2, True)
