"""Command-line flags, derived from option classes."""

import argparse
import difflib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, Field, fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

from diffusion_planner.core.errors import InputError
from diffusion_planner.core.options import Options, is_group

AnyOptions = TypeVar("AnyOptions", bound=Options)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def parse(
    kind: type[AnyOptions], arguments: Sequence[str], prog: str, refused: Mapping[str, str]
) -> AnyOptions:
    """Read options from arguments. `refused` gives the reason for flags that mean nothing here."""
    parser = _Parser(prog, description=kind.__doc__, allow_abbrev=False)
    _add_flags(parser, parser, kind, {})
    known = ["help", *(each.name for each in kind.declared() if not each.metadata["positional"])]
    for name in (word[2:].partition("=")[0] for word in arguments if word.startswith("--")):
        if name in refused:
            raise InputError(f"--{name} is not accepted: {refused[name]}")
        if name and name not in known:
            parser.error(f"unknown option --{name}{did_you_mean(name, known, '--')}")
    return kind.from_flat(vars(parser.parse_intermixed_args(arguments)))


def did_you_mean(word: str, known: Sequence[str], prefix: str = "") -> str:
    """A hint to append to a message about a mistyped name, if any known name is close."""
    close = difflib.get_close_matches(word, known, 1)
    return f"; did you mean {prefix}{close[0]}?" if close else ""


def _add_flags(
    parser: argparse.ArgumentParser, section: Any, kind: Any, added: dict[str, Field[Any]]
) -> None:
    for declared in fields(kind):
        if is_group(declared):
            title = declared.name.replace("_", " ")
            _add_flags(parser, parser.add_argument_group(title), declared.type, added)
        elif declared.name in added:  # plug-ins share a flag by inheriting it
            if added[declared.name] is not declared:
                raise InputError(f"--{declared.name} is declared twice; a plug-in must rename it")
        elif declared.metadata["positional"]:
            section.add_argument(declared.name, **_describe(declared) | {"metavar": None})
        else:
            required = declared.default is MISSING
            section.add_argument(f"--{declared.name}", required=required, **_describe(declared))
        if not is_group(declared):
            added[declared.name] = declared
    for title, plugin in kind.alternatives().items():
        summary = plugin.__doc__.splitlines()[0]
        _add_flags(parser, parser.add_argument_group(title, summary), plugin, added)


def _describe(declared: Field[Any]) -> dict[str, Any]:
    kind: Any = declared.type
    default, text = declared.default, declared.metadata["help"]
    if default not in (MISSING, None, ""):
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        text += f" (default: {shown})"
    flag: dict[str, Any] = {"help": text.replace("%", "%%"), "default": argparse.SUPPRESS}
    if isinstance(kind, UnionType):
        kind = next(each for each in get_args(kind) if each is not NoneType)
    if get_origin(kind) is tuple:
        flag["nargs"] = "+" if ... in get_args(kind) else len(get_args(kind))
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        return flag | {"choices": get_args(kind), "type": type(get_args(kind)[0])}
    readers: dict[type, Callable[[str], Any]] = {bool: boolean, Path: path}
    return flag | {"type": readers.get(kind, kind), "metavar": kind.__name__.upper()}


def boolean(word: str) -> bool:
    """true/false, t/f, yes/no, y/n or 1/0, in any case."""
    if word.lower() not in ("true", "t", "yes", "y", "1", "false", "f", "no", "n", "0"):
        raise ValueError(word)
    return word[0].lower() in "ty1"


def path(word: str) -> Path:
    """A path. An empty one, as an unset shell variable gives, is no name for this folder."""
    if not word:
        raise ValueError(word)
    return Path(os.path.expanduser(word))  # noqa: PTH111 (pathlib's raises on `~name.json`)
