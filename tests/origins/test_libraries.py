"""The libraries that read a command line or a config, each the real one."""

import sys

import pytest

from support.tracing import Program

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="pastes commands into a POSIX shell")


def test_click(tmp_path):
    pytest.importorskip("click")
    text = """
        import click
        @click.group()
        def cli(): pass
        @cli.command()
        @click.option("--seed", default=0)
        @click.option("-j", "--jobs", "workers", default=0)
        @click.option("--pin/--no-pin", default=False)
        @click.pass_context
        def fit(context, seed, workers, pin):
            DataLoader([], num_workers=workers, pin_memory=pin)
        cli()"""
    advice = Program(tmp_path, text, "python train.py fit --no-pin").advice(num_workers=4, pin_memory=True)
    assert advice == "python train.py fit --jobs 4 --pin"


def test_typer(tmp_path):
    pytest.importorskip("typer")
    text = """
        import typer
        def main(seed: int = 0, num_workers: int = 0):
            DataLoader([], num_workers=num_workers)
        typer.run(main)"""
    assert Program(tmp_path, text).advice(num_workers=4) == "python train.py --num-workers 4"


def test_tyro(tmp_path):
    pytest.importorskip("tyro")
    text = """
        import tyro
        from dataclasses import dataclass, field
        @dataclass
        class Data:
            num_workers: int = 0
            pin_memory: bool = False
        @dataclass
        class Args:
            data: Data = field(default_factory=Data)
            batch_size: int = 8
        def main(args):
            DataLoader([], args.batch_size, num_workers=args.data.num_workers, pin_memory=args.data.pin_memory)
        main(tyro.cli(Args))"""
    found = Program(tmp_path, text, "python train.py --batch_size 2")
    advice = found.advice(batch_size=16, num_workers=4, pin_memory=True)
    assert advice == "python train.py --batch_size 16 --data.num-workers 4 --data.pin-memory"
    text = "import tyro\ndef main(n: int = 0): DataLoader([], num_workers=n)\ntyro.cli(main)"
    assert Program(tmp_path, text).advice(num_workers=4) == "python train.py --n 4"


HYDRA = """
    import hydra
    from hydra.utils import instantiate
    class Data:
        def __init__(self, size, workers=0):
            self.size, self.workers = size, workers
        def loader(self):
            return DataLoader([], self.size, num_workers=self.workers)
    @hydra.main(config_path=".", config_name="c", version_base=None)
    def main(cfg):
        {}
    main()"""
CONFIG = """
    seed: 0
    data:
      _target_: __main__.Data
      size: 8
    loader:
      _target_: loaders.DataLoader
      num_workers: ${seed}
"""


@pytest.mark.parametrize(
    ("body", "given", "changed"),
    [
        ("DataLoader([], num_workers=cfg.loader.num_workers)", "", "loader.num_workers=4"),
        ("instantiate(cfg.loader, dataset=[])", "loader.num_workers=1 seed=1", "loader.num_workers=4 seed=1"),
        ("data = instantiate(cfg.data)\n        data.loader()", "seed=1 -cn c", "seed=1 +data.workers=4 -cn c"),
        ("data = instantiate(cfg.data, workers=cfg.seed)\n        data.loader()", "", "seed=4"),
    ],
)
def test_hydra(tmp_path, body, given, changed):
    pytest.importorskip("hydra")
    found = Program(tmp_path, HYDRA.format(body), f"python train.py {given}", c_yaml=CONFIG)
    assert found.advice(num_workers=4) == f"python train.py {changed}"


YAML = "workers: 0\nvalid:\n  workers: 0\nlist:\n- workers: 0\ntrain:  # the first\n  workers: 0  # slow\n"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (
            """
            import yaml
            from pathlib import Path
            def load(name):
                with open(Path(__file__).parent / name) as file:
                    return yaml.safe_load(file)
            cfg = load("c.yaml")["train"]
            DataLoader([], num_workers=cfg.get("workers", 2))""",
            "c.yaml:7 workers: 4  # slow",
        ),
        (
            """
            from omegaconf import OmegaConf
            cfg = OmegaConf.load("c.yaml")
            DataLoader([], num_workers=cfg.valid.workers)""",
            "c.yaml:3 workers: 4",
        ),
        (
            """
            from omegaconf import OmegaConf
            cfg = OmegaConf.merge(OmegaConf.load("c.yaml"), OmegaConf.from_cli())
            DataLoader([], num_workers=cfg.valid.workers)""",
            "python train.py valid.workers=4",
        ),
    ],
    ids=["yaml", "omegaconf", "from_cli"],
)
def test_a_yaml_file(tmp_path, text, advice):
    pytest.importorskip("omegaconf")
    assert Program(tmp_path, text, c_yaml=YAML).advice(num_workers=4) == advice


def test_jsonargparse(tmp_path):
    pytest.importorskip("jsonargparse")
    text = """
        import jsonargparse
        parser = jsonargparse.ArgumentParser()
        parser.add_argument("--data.workers", type=int, default=0)
        cfg = parser.parse_args()
        DataLoader([], num_workers=cfg.data.workers)"""
    assert Program(tmp_path, text).advice(num_workers=4) == "python train.py --data.workers 4"
