"""Where a loader's options come from. Each piece of advice is followed, and the value must then really change."""

import sys
import textwrap

import pytest

from support.tracing import Program

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="pastes commands into a POSIX shell")

PARSER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("-j", "--workers", type=int, default=0)
parser.add_argument("-b", "--batch-size", type=int, default=32)
parser.add_argument("--seed", type=int, default=0)
"""
ARGS = PARSER + "args = parser.parse_args()\n"
LOADER = "DataLoader([], num_workers=args.workers)\n"


def program(folder, head, text, command="", **files):
    return Program(folder, head + textwrap.dedent(text).lstrip("\n"), f"python train.py {command}".strip(), **files)


@pytest.mark.parametrize(
    ("given", "changed"),
    [
        ("", "--workers 4"),
        ("--seed 0", "--seed 0 --workers 4"),
        ("-j 1 --seed 1", "-j 4 --seed 1"),
        ("-j1", "-j4"),
        ("--workers=1", "--workers=4"),
        ("--work 1", "--work 4"),
        ("-j 1 --workers 2", "-j 1 --workers 4"),
    ],
)
def test_a_flag_is_changed_as_it_was_typed(tmp_path, given, changed):
    assert program(tmp_path, ARGS, LOADER, given).advice(num_workers=4) == f"python train.py {changed}"


WAYS = {
    "positional": "DataLoader([], args.batch_size, True, None, None, args.workers)",
    "variable": "count = args.workers\nDataLoader([], num_workers=count)",
    "parameters": """
        def make(rows, count): return DataLoader(rows, num_workers=count)
        def main(options):
            print(vars(options))
            make([], options.workers)
        main(args)""",
    "options": """
        def make(rows, **options): return DataLoader(rows, **options)
        make([], num_workers=args.workers)""",
    "dict": """
        options = {"batch_size": 4}
        if args.seed == 0:
            options.update({"num_workers": args.workers})
        DataLoader([], **options)""",
    "vars": "config = vars(args)\nDataLoader([], num_workers=config['workers'])",
    "unpacked": "def main(workers, **rest): DataLoader([], num_workers=workers)\nmain(**vars(args))",
    "only its dict": "def read(): return vars(parser.parse_args())\nDataLoader([], num_workers=read()['workers'])",
    "__dict__": "def main(workers, **rest): DataLoader([], num_workers=workers)\nmain(**args.__dict__)",
    "copy": "import copy\nmine = copy.deepcopy(args)\nDataLoader([], num_workers=mine.workers)",
    "comprehension": "def main(a):\n    return {x: DataLoader([], num_workers=a.workers) for x in 'ab'}\nmain(args)",
    "closure": "def main(n):\n    make = lambda: DataLoader([], num_workers=n)\n    make()\nmain(args.workers)",
    "given the command line": "import sys\nargs = parser.parse_args(sys.argv[1:])\n" + LOADER,
    "unless on Windows": "import platform\nif platform.system() == 'Windows':\n    args.workers = 0\n" + LOADER,
    "library": "create_loader([], 8, args.workers)",
    "limited": "import os\nDataLoader([], num_workers=min(os.getpid() + 99, args.workers, 16))",
    "one rank": "ranks = 1\nDataLoader([], num_workers=int((args.workers + ranks - 1) / ranks))",
    "branch not taken": "if args.seed > 5:\n    args.workers = args.workers // 2\n" + LOADER,
    "function": "def count(): return args.workers\nDataLoader([], num_workers=count())",
    "decorator": """
        def logged(function):
            def wrapper(*given, **named): return function(*given, **named)
            return wrapper
        @logged
        def make(rows, count): DataLoader(rows, num_workers=count)
        make([], args.workers)""",
    "object": """
        class Base:
            def __init__(self, count): self.count = count
        class Data(Base):
            def __init__(self, size, count=0): super().__init__(count)
            def loader(self): return DataLoader([], num_workers=self.count)
        def build(options): return Data(options.batch_size, options.workers)
        data = build(args)
        data.loader()""",
    "subclass": """
        class Endless(DataLoader):
            def __init__(self, *given, **named): super().__init__(*given, **named)
        Endless([], num_workers=args.workers)""",
    "dataclass": """
        from dataclasses import dataclass
        @dataclass
        class Config:
            count: int = 0
        config = Config(args.workers)
        DataLoader([], num_workers=config.count)""",
    "over a config": """
        config = {"workers": 0}
        for key, value in vars(args).items():
            config[key] = value
        DataLoader([], num_workers=config["workers"])""",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_flag_is_found_behind(tmp_path, way):
    assert program(tmp_path, ARGS, WAYS[way]).advice(num_workers=4) == "python train.py --workers 4"


NEAR_MISSES = {
    "equal number": "DataLoader([], num_workers=len([]))",
    "halved": "DataLoader([], num_workers=args.workers // 2)",
    "doubled": "args.workers = args.workers * 2\n" + LOADER,
    "shared among unknown ranks": "import os\nDataLoader([], num_workers=args.workers // os.getpid())",
    "shifted": "DataLoader([], num_workers=max(0, args.workers - 1))",
    "held at none": "DataLoader([], num_workers=min(args.workers, 0))",
    "reset by a helper": "def quiet(args): args.workers = 0\nquiet(args)\n" + LOADER,
    "reset in another file": "import helper\nhelper.quiet(args)\n" + LOADER,
    "reset if there are any": "if args.workers > 0:\n    args.workers = 0\n" + LOADER,
    "set by name": "for key in ['workers']:\n    setattr(args, key, int('0'))\n" + LOADER,
    "updated": "vars(args).update(eval('dict(workers=0)'))\n" + LOADER,
    "not the command line": "import sys\nsys.argv\nargs = parser.parse_args([])\n" + LOADER,
    "a command line of its own": "import sys\nsys.argv += ['-j', '0']\nargs = parser.parse_args()\n" + LOADER,
    "another namespace": "args = argparse.Namespace(workers=len(''))\n" + LOADER,
    "text": "parser.add_argument('--count', default=0)\nDataLoader([], num_workers=parser.parse_args().count)",
    "partial": """
        import functools
        def make(rows, count=0): DataLoader(rows, num_workers=count)
        functools.partial(make, count=len(''))([])""",
    "mapped": "def make(count): DataLoader([], num_workers=count)\nlist(map(make, [len('')] or [args.workers]))",
    "popped": "def make(**kw): DataLoader([], num_workers=kw.pop('count', 0))\nmake(count=len(''))",
    "global": "count = args.workers\ndef reset():\n    global count\n    count = len('')\nreset()\n"
    "DataLoader([], num_workers=count)",
}


@pytest.mark.parametrize("way", NEAR_MISSES)
def test_no_origin_is_better_than_a_false_one(tmp_path, way):
    found = program(tmp_path, ARGS, NEAR_MISSES[way], helper_py="def quiet(opt):\n    opt.workers = len('')\n")
    assert (found.loaders[0]["num_workers"], found.origins[0].get("num_workers")) == (0, None)


def test_a_value_that_is_overwritten_comes_from_what_overwrote_it(tmp_path):
    text = "import json\nvars(args).update(json.load(open('c.json')))\n" + LOADER
    found = program(tmp_path, ARGS, text, c_json='{\n  "seed": 0,\n  "workers": 0\n}')
    assert found.advice(num_workers=4) == 'c.json:3 "workers": 4'


def test_loaders_of_one_flag_have_equal_origins_and_several_flags_make_one_command(tmp_path):
    text = "DataLoader([], args.batch_size, num_workers=args.workers)\nDataLoader([], 32, num_workers=args.workers)"
    found = program(tmp_path, ARGS, text, "-b 8")
    first, second = found.origins
    assert (first["num_workers"] == second["num_workers"], first["batch_size"] == second["batch_size"]) == (True, False)
    assert found.advice(num_workers=4, batch_size=64) == "python train.py -b 64 --workers 4"


def test_a_limit_is_known(tmp_path):
    assert (
        program(tmp_path, ARGS, "DataLoader([], num_workers=min(args.workers, 2))").origins[0]["num_workers"].most == 2
    )


@pytest.mark.parametrize(
    ("flag", "use", "given", "changed"),
    [
        ("'--pin', action='store_true'", "args.pin", "", " --pin"),
        ("'--no-pin', action='store_true'", "not args.no_pin", "--no-pin --seed 1", " --seed 1"),
        ("'--no-pin', dest='pin', action='store_false'", "args.pin", "--no-pin", ""),
    ],
)
def test_a_switch_is_added_or_taken_away(tmp_path, flag, use, given, changed):
    text = f"parser.add_argument({flag})\nargs = parser.parse_args()\nDataLoader([], pin_memory={use})"
    assert program(tmp_path, PARSER, text, given).advice(pin_memory=True) == f"python train.py{changed}"


def test_a_switch_that_does_more_is_no_way_to_pin_memory(tmp_path):
    text = "parser.add_argument('--cuda', action='store_true')\nargs = parser.parse_args()\n"
    assert program(tmp_path, PARSER, text + "DataLoader([], pin_memory=args.cuda)").origins == [{}]


def test_a_flag_goes_to_the_parser_that_has_it(tmp_path):
    text = """
        common = argparse.ArgumentParser(add_help=False)
        common.add_argument("--prefetch", type=int)
        parser.add_subparsers().add_parser("fit", parents=[common])
        args = parser.parse_args()
        DataLoader([], num_workers=args.workers, prefetch_factor=args.prefetch)"""
    advice = program(tmp_path, PARSER, text, "--seed 1 fit").advice(num_workers=4, prefetch_factor=6)
    assert advice == "python train.py --seed 1 --workers 4 fit --prefetch 6"


def test_a_flag_overrules_the_defaults_that_a_config_gave(tmp_path):
    text = """
        first = argparse.ArgumentParser(add_help=False)
        first.add_argument("--config")
        _, rest = first.parse_known_args()
        parser.set_defaults(workers=1)
        args = parser.parse_args(rest)
        """
    found = program(tmp_path, PARSER, textwrap.dedent(text) + LOADER, "--config c.yaml")
    assert found.advice(num_workers=4) == "python train.py --config c.yaml --workers 4"


WRITTEN = {
    "DataLoader([], 8, num_workers=0)  # slow": "train.py:2 DataLoader([], 8, num_workers=4)  # slow",
    "N = 0\ndef main(): DataLoader([], num_workers=N)\nmain()": "train.py:2 N = 4",
    "def make(n=0):\n    DataLoader([], num_workers=n)\nmake()": "train.py:2 def make(n=4):",
    "def make(n=0):\n    DataLoader([], num_workers=n)\nmake(0)": "train.py:4 make(4)",
    "class CFG:\n    seed = 0\n    n = 0\nDataLoader([], num_workers=CFG.n)": "train.py:4 n = 4",
    "import settings\nDataLoader([], num_workers=settings.N)": "settings.py:2 N = 4",
    "from settings import N as n\nDataLoader([], num_workers=n)": "settings.py:2 N = 4",
    "import os\nDataLoader([], num_workers=int(os.environ.get('JOBS', 0)))": "JOBS=4 python train.py",
    "import os\nos.environ['JOBS'] = '0'\nn = 0\nDataLoader([], num_workers=n + int(os.getenv('JOBS')))": (
        "train.py:4 n = 4"
    ),
    "import json\nwith open('c.json') as f: c = json.load(f)\nDataLoader([], num_workers=c['data']['n'])": (
        'c.json:2 "data": {"size": 0, "n": 4}}'
    ),
}


@pytest.mark.parametrize("text", WRITTEN)
def test_a_literal_a_variable_or_an_entry_is_changed_where_it_stands(tmp_path, text):
    files = {"settings_py": "M = 0\nN = 0\n", "c_json": '{"n": 0, "list": [{"n": 0}],\n"data": {"size": 0, "n": 0}}'}
    assert Program(tmp_path, text, **files).advice(num_workers=4) == WRITTEN[text]


def test_two_literals_on_a_line_make_one_edit(tmp_path):
    advice = Program(tmp_path, "DataLoader('é', batch_size=8, num_workers=0)").advice(batch_size=128, num_workers=4)
    assert advice == "train.py:2 DataLoader('é', batch_size=128, num_workers=4)"


def test_a_librarys_default_is_changed_in_the_users_call(tmp_path):
    origin = Program(tmp_path, "create_loader([])").origins[0]["num_workers"]
    assert (origin.call, origin.name, origin.location.line) == ("create_loader", "num_workers", 2)


def test_a_program_that_makes_globals_of_its_flags(tmp_path):
    configurator = """
        import sys
        for word in sys.argv[1:]:
            assert word.startswith('--')
            key, value = word[2:].split('=')
            globals()[key] = int(value)"""
    text = "size = 12\nexec(open('options.py').read())\nDataLoader([], size)"
    assert Program(tmp_path, text, options_py=configurator).advice(batch_size=24) == "python train.py --size=24"
    assert Program(tmp_path, text, options_py="size = 12").origins == [{}]


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("python train.py \\\n  -j 1 \\\n  --seed 1\n", "run.sh:2 -j 4 \\"),
        ("# python train.py\npython train.py --seed 1\n", "run.sh:2 python train.py --seed 1 --workers 4"),
        ('python train.py --seed 1 "$@"\n', "sh run.sh --workers 4"),
    ],
)
def test_flags_in_a_shell_script(tmp_path, script, advice):
    assert Program(tmp_path, ARGS + LOADER, "sh run.sh", run_sh=script).advice(num_workers=4) == advice


@pytest.mark.parametrize("script", ["N=0\npython train.py -j $N\n", "python train.py | cat\n"])
def test_a_line_of_a_shell_script_that_is_not_plain_is_not_rewritten(tmp_path, script):
    origin = Program(tmp_path, ARGS + LOADER, "sh run.sh", run_sh=script).origins[0]["num_workers"]
    assert (origin.name, origin.location, origin.first_word) == ("--workers", None, None)


def test_a_module_that_is_run_with_m(tmp_path):
    assert (
        Program(tmp_path, ARGS + LOADER, "python -u -m train").advice(num_workers=4) == "python -u -m train --workers 4"
    )


def test_none_of_the_jobs_code_runs_and_nothing_of_its_is_kept(tmp_path):
    text = """
        import gc, weakref
        gc.disable()
        PATTERN = "\\d"
        calls = []
        class Options:
            def __getattr__(self, name): calls.append(name); return 0
            def __eq__(self, other): calls.append("=="); return True
            @property
            def size(self): calls.append("size"); return 2
        def main():
            options, seen = Options(), locals()
            DataLoader([], options.size, num_workers=options.workers)
            assert "seen" not in seen
            return weakref.ref(options)
        def plain():
            options = Options()
            DataLoader([], options.size, num_workers=options.workers)
            return weakref.ref(options)
        assert main()() is None and plain()() is None
        assert calls == ["size", "workers"] * 2, calls"""
    assert Program(tmp_path, text, "python -W always train.py").stderr.count("invalid escape") == 1
