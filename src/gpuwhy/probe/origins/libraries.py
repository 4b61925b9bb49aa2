"""Where the libraries that read a command line or a config hand its values to the job.

Each name of theirs was read from their source: click 8, typer 0.31, tyro 1.0, Hydra 1.3, OmegaConf 2.3, Lightning 2.6,
jsonargparse 4, Transformers 5, TRL, Ultralytics 8 and nanoGPT. Where a name has changed, nothing is found.
"""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import re
import sys
from typing import TYPE_CHECKING, Any, Callable

from . import arguments, configs, flags
from .objects import ABSENT, UNKNOWN, full_name, function_of, is_a, is_named, is_plain, root_of, stored
from .parsers import Parse
from .scopes import Scope, called
from .stack import Site
from .terms import MISSING, NOTHING, Entry, Term, of_entry, present

if TYPE_CHECKING:
    from .tracer import Path, Tracer

_HF_COMMAND_LINE = ("parse_args_into_dataclasses", "parse_args_and_config")
_HF_FILES = {"parse_json_file": "json_file", "parse_yaml_file": "yaml_file"}
_ULTRALYTICS = ("ultralytics.engine.model:train", "ultralytics.engine.model:val")


def entry_of(tracer: Tracer, holder: Any, path: Path) -> Term | None:
    """For an object that is known, by its identity, to come from a parser."""
    name = ".".join(map(str, path))
    for parse in reversed(tracer.parses):
        if parse.namespace() is holder:
            return _of_parse(parse, path)
    reference, fields = tracer.made.get(id(holder), (lambda: None, {}))
    if reference() is holder:
        return fields.get(name, NOTHING)
    if is_named(holder, "DictConfig"):
        return _of_hydra(tracer, holder, path)
    return (
        of_ultralytics(tracer, name)
        if is_named(holder, "IterableSimpleNamespace") and holder is ultralytics_options(tracer)
        else None
    )


def _of_parse(parse: Parse, path: Path) -> Term:
    name = ".".join(map(str, path))
    if name not in parse.values:
        return MISSING
    return of_entry(entry) if (entry := flags.of_argparse(parse, name)) else Term(parse.values[name])


def given_by(tracer: Tracer, depth: int, name: str | None, path: Path) -> Term | None:
    """An argument that a library's frame passes."""
    stack = tracer.stack
    module, _, function = stack.place(depth).partition(":")
    package = module.partition(".")[0]
    if not name:
        return MISSING if package in ("click", "typer", "tyro") else None
    if package in ("click", "typer"):
        invoking = stack.find("click.core:invoke", "typer.core:invoke", first=depth)
        local = stack.variables(invoking) if invoking is not None else {}
        context = next((local[one] for one in ("ctx", "self") if is_named(local.get(one), "Context")), None)
        own = context and function_of(context.command.callback)
        called_by_it = own and any(frame.f_code is own.__code__ for frame in stack.frames[:depth])
        return of_entry(flags.of_click(context, name)) if called_by_it and not path else NOTHING
    if module == "tyro._cli":
        local = stack.variables(depth)
        plain = all(local.get(option) is None for option in ("args", "config"))
        return _of_tyro(local.get("f"), (name, *path)) if plain else NOTHING
    if module.startswith("hydra._internal.instantiate"):
        return _of_running_instantiate(tracer, depth, name, path)
    if module.endswith("hf_argparser") and function in _HF_COMMAND_LINE:
        return _of_parser(tracer, stack.variables(depth).get("self"), name)
    if module.endswith("hf_argparser") and stack.place(depth + 1).partition(":")[2] in _HF_FILES:
        file = stored(stack.variables(depth + 1), _HF_FILES[stack.place(depth + 1).partition(":")[2]])
        return configs.entry_in(file, (name, *path), addable=not path)
    if module.endswith(".cli") and function == "_instantiate_trainer":
        return _of_lightning_cli(tracer, stack.variables(depth).get("self"), "trainer", name, path)
    return None


def result(tracer: Tracer, call: Any, scope: Scope, path: Path, callee: Any) -> Term | None:
    name = full_name(callee)
    if called(call) in ("parse_args", "parse_known_args"):  # its namespace may be gone, as in `vars(parse_args())`
        lines = [(scope.file.name, line) for line in range(call.lineno, call.end_lineno + 1)]
        parses = [parse for parse in tracer.parses if parse.called_at in lines]
        if len(parses) == 1:
            return _of_parse(parses[0], path[called(call) == "parse_known_args" :])
    if name == "tyro.cli" and call.args and {one.arg for one in call.keywords} <= {"description", "prog"}:
        return _of_tyro(tracer.term(call.args[0], scope).now, path)
    if name == "omegaconf.from_cli" and not call.args:
        key = ".".join(map(str, path))
        return of_entry(Entry("key", key, _typed([key], ABSENT)))
    if called(call) in (*_HF_COMMAND_LINE, *_HF_FILES) and len(path) == 2 and isinstance(call.func, ast.Attribute):
        if called(call) in _HF_FILES:
            files = [*call.args, *(one.value for one in call.keywords)]
            return configs.entry_in(tracer.term(files[0], scope).now, path[1:], addable=True)
        return _of_parser(tracer, tracer.term(call.func.value, scope).now, path[1])
    return None


def maker_of(tracer: Tracer, holder: Any) -> Callable[[str, Path], Term] | None:
    """LightningCLI makes the model and the data module from its options."""
    stack = tracer.stack
    depth = stack.find(".cli:__init__")
    held = [stack.variables(depth).get("self")] if depth is not None else []
    held += [
        value
        for scope in stack.own()
        for value in (scope.known if scope.node is not scope.file.tree else scope.names).values()
    ]
    for cli in (one for one in held if is_named(one, "LightningCLI")):
        for attribute, part in (("datamodule", "data"), ("model", "model")):
            if stored(cli, attribute) is holder:
                return functools.partial(_of_lightning_cli, tracer, cli, part)
    return None


def _of_lightning_cli(tracer: Tracer, cli: Any, part: str, name: str, path: Path) -> Term:
    parse = next((one for one in tracer.parses if one.parsers[0] is stored(cli, "parser")), None)
    command = stored(cli, "subcommand")
    parser = stored(cli, "_subcommand_parsers", command) if command else stored(cli, "parser")
    links = stored(parser, "_links_group", "_group_actions")
    linked = [stored(link, "target", 0) for link in links] if type(links) is list else []
    for key in (f"{part}.{name}", f"{part}.init_args.{name}"):
        value = parse.values.get(f"{command}.{key}" if command else key, UNKNOWN) if parse else UNKNOWN
        if value is not UNKNOWN and not path and key not in linked:
            return of_entry(flags.valued([f"--{key}", f"--{part}.{name}"], value))
    return NOTHING


def _of_parser(tracer: Tracer, parser: Any, name: str) -> Term:
    parse = next((one for one in reversed(tracer.parses) if one.parsers[0] is parser), None)
    return of_entry(flags.of_argparse(parse, name)) if parse else NOTHING


def _of_hydra(tracer: Tracer, config: Any, path: Path) -> Term | None:
    depth = tracer.stack.find("hydra.core.utils:run_job")
    root, keys = root_of(config)
    if depth is None or root is not tracer.stack.variables(depth).get("task_cfg"):
        return None
    value = stored(config, *path)
    if value is not ABSENT and not is_plain(value):
        return NOTHING
    return of_entry(Entry("key", "+" * (value is ABSENT) + ".".join(map(str, (*keys, *path))), value))


def is_instantiate(callee: Any) -> bool:
    return full_name(callee) == "hydra.instantiate"


def instantiated(tracer: Tracer, call: Any, scope: Scope, keys: Path, name: str, path: Path) -> Term:
    """A keyword of `hydra.utils.instantiate` overrules the config."""
    given = arguments.argument(tracer, Site(call, scope), (*keys, name)[0], None, (*keys, name, *path)[1:])
    configs = [*call.args, *(one.value for one in call.keywords if one.arg == "config")]
    return present(given, lambda: tracer.term(configs[0], scope, (*keys, name, *path))) if configs else NOTHING


def _of_running_instantiate(tracer: Tracer, depth: int, name: str, path: Path) -> Term:
    stack, nodes = tracer.stack, []
    while stack.place(depth).startswith("hydra."):
        nodes += [depth] * stack.place(depth).endswith(":instantiate_node")
        depth += 1
    keys = tuple(stack.variables(outer).get("key") for outer in reversed(nodes[1:]))
    scope = stack.scope(depth)
    calls = [call for call in stack.running(depth) if called(call) in ("instantiate", "call")]
    return (
        instantiated(tracer, calls[0], scope, keys, name, path) if scope and len(calls) == 1 and all(keys) else NOTHING
    )


def _typed(names: list[str], default: Any) -> Any:
    """What the command gives last under one of these names, as `name=value` or, for a flag, `name value`."""
    words, text = sys.argv[1:], None
    for word, following in zip(words, [*words[1:], None]):
        name, equals, value = word.partition("=")
        if name in names and (equals or name.startswith("-")):
            text = value if equals else following
    if text is None:
        return default
    return (
        int(text)
        if re.fullmatch(r"-?\d+", text)
        else {"true": True, "false": False, "none": None}.get(text.lower(), text)
    )


def _of_tyro(target: Any, path: Path) -> Term:
    """Only for plain fields and nested dataclasses: tyro's markers and subcommands change the names."""
    parameter = None
    for name in path:
        is_dataclass = is_a(target, type) and type(stored(target, "__dataclass_fields__")) is dict
        if (
            not (is_dataclass or (function_of(target) and not parameter))
            or stored(target, "__tyro_markers__") is not ABSENT
        ):
            return NOTHING
        parameter, module = inspect.signature(target).parameters.get(name), sys.modules.get(target.__module__)
        if not parameter:
            return NOTHING
        target = stored(module, parameter.annotation) if type(parameter.annotation) is str else parameter.annotation
    kind: Any = parameter.annotation if parameter else None
    text = kind if type(kind) is str else kind.__name__ if is_a(kind, type) else repr(kind).replace("typing.", "")
    if not parameter or not re.fullmatch(r"(Optional\[)?(int|bool|str|Literal\[.*?\])\]?( \| None)?", text):
        return NOTHING

    def spelled(last: str) -> list[str]:
        name = "--" + ".".join((*path[:-1], last))
        return list(dict.fromkeys([name.replace("_", "-"), name]))

    default = parameter.default if is_plain(parameter.default) else UNKNOWN
    if text != "bool" or type(default) is not bool:
        choices = re.findall(r"'([^']*)'", text) or None
        return of_entry(flags.valued(spelled(path[-1]), _typed(spelled(path[-1]), default), choices=choices))
    on, off = spelled(path[-1]), spelled(f"no_{path[-1]}")
    given = [word in on for word in sys.argv[1:] if word in (*on, *off)]
    return of_entry(flags.switch(on, off, given[-1] if given else default, default))


def ultralytics_options(tracer: Tracer) -> Any:
    depth = tracer.stack.find(*_ULTRALYTICS)
    local = tracer.stack.variables(depth) if depth is not None else {}
    return stored(local, "validator", "args") if "validator" in local else stored(local, "self", "trainer", "args")


def of_ultralytics(tracer: Tracer, name: str) -> Term:
    """`yolo train workers=0`, or `model.train(workers=0)`. A run that resumes takes its options from the checkpoint."""
    stack, depth = tracer.stack, tracer.stack.find(*_ULTRALYTICS)
    given = stack.variables(depth).get("kwargs") if depth is not None else None
    if depth is None or type(given) is not dict or given.get("resume"):
        return NOTHING
    default = stored(sys.modules.get("ultralytics.utils"), "DEFAULT_CFG_DICT", name)
    if stack.place(depth + 1) == "ultralytics.cfg:entrypoint":
        is_typed = not stack.variables(depth + 1).get("debug")
        return of_entry(Entry("key", name, given.get(name, default))) if is_typed else NOTHING
    site = Site(None, None, depth + 1)
    if name in given:
        return arguments.argument(tracer, site, name, None)
    return NOTHING if "cfg" in given else present(arguments.addable(tracer, site, name), lambda: Term(default))


def configured(call: Any, name: str, scope: Scope, path: Path, previous: Callable[[], Term]) -> Term | None:
    """nanoGPT and its descendants run a file that turns each `--name=value` into a global."""
    files = [one.value for one in ast.walk(call) if isinstance(one, ast.Constant) and type(one.value) is str]
    text = "".join(linecache.getlines("/".join(files))) if files and files[-1].endswith(".py") else ""
    if path or not all(sign in text for sign in ("sys.argv[1:]", "globals()[key] =", "startswith('--')", "split('=')")):
        return None
    value = scope.names.get(name, UNKNOWN)
    if not is_plain(value) or previous().now is ABSENT:
        return previous()
    value = _typed([f"--{name}"], value)
    return of_entry(
        flags.valued([f"--{name}"], value, lambda new: new if type(new) is type(value) else UNKNOWN, joined=True)
    )
