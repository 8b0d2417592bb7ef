"""Path lists: JSON files that name scenes, and the `list` command that writes them."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from diffusion_planner.core.errors import InputError
from diffusion_planner.core.files import append_bytes, atomic, read_json, write_json
from diffusion_planner.scene.npz import is_rejected
from diffusion_planner.scene.options import ListOptions

_PATH_KEYS = ("path", "npz", "scene_path")


def read_path_list(path: Path) -> list[Path]:
    """The absolute paths that a list names, in order, or those of the scenes below a folder.

    Relative entries start at the list's own folder. Neither scenes nor sidecars are opened.
    """
    scenes = find_scenes(path) if path.is_dir() else _named_in(path)
    if not scenes:
        raise InputError(f"{path}: the list is empty")
    return scenes


def write_path_list(path: Path, scenes: Iterable[Path]) -> None:
    """Write a JSON array of absolute paths, the form that every reader takes."""
    write_json(path, [str(scene.absolute()) for scene in scenes])


def update_path_lists(lists: Mapping[Path, list[Path]]) -> list[str]:
    """Write lists where the user may have some already, and say where those were kept.

    If any of the files holds something other than a list, nothing is written.
    """
    earlier = {path: _about_to_replace(path) for path in lists if path.exists()}
    notes = []
    for path, scenes in lists.items():
        if earlier.get(path) == scenes:
            continue
        if path in earlier:
            names = (path.with_stem(f"{path.stem}.old{n}") for n in itertools.count(1))
            kept = next(name for name in names if not name.exists())
            with atomic(kept) as partial:
                partial.write_bytes(path.read_bytes())
            notes.append(f"The earlier {path.name} is kept as {kept.name}")
        write_path_list(path, scenes)
    return notes


def find_scenes(folder: Path) -> list[Path]:
    """The sorted absolute paths of the npz files below a folder, hidden names apart."""
    if not folder.is_dir():
        raise InputError(f"{folder}: {'not a' if folder.exists() else 'no such'} folder")
    scenes = list(_walk(folder.resolve(), set()))
    if not scenes:
        raise InputError(f"{folder}: holds no .npz scene")
    return scenes


def beside(path: Path) -> Path:
    """The folder that holds `path` as it was given, so a link's own rather than its target's."""
    return Path(os.path.normpath(path.absolute())).parent


def list_scenes(options: ListOptions) -> str:
    """Write the list of accepted scenes, and add the counts to the log beside it."""
    listed: dict[Path, None] = {}
    lines = []
    for folder in options.dirs:
        found = find_scenes(folder)
        progress = tqdm(found, "sidecars", unit="scene", leave=False, delay=2, disable=None)
        accepted = [scene for scene in progress if not is_rejected(scene)]
        listed |= dict.fromkeys(accepted)
        lines.append(f"{folder}: {len(accepted):,} scenes, {len(found) - len(accepted):,} rejected")
    if not listed:
        raise InputError(f"{', '.join(map(str, options.dirs))}: the sidecars reject every scene")

    path = options.save_path or beside(options.dirs[0]) / "path_list.json"
    lines += update_path_lists({path: list(listed)})
    summary = "\n".join([*lines, f"Listed {len(listed):,} scenes in {path}"])
    append_bytes(path.with_suffix(".log"), f"{summary}\n".encode())
    return summary


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links to folders, each folder once."""
    seen.add(folder.resolve())
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            if Path(entry).resolve() not in seen:
                yield from _walk(folder / entry.name, seen)
        elif entry.name.endswith(".npz"):
            yield folder / entry.name


def _named_in(path: Path) -> list[Path]:
    content = read_json(path)
    entries = content.get("files") if isinstance(content, dict) else content
    if not isinstance(entries, list):
        raise InputError(f'{path}: a path list is an array, or an object with a "files" array')
    folder, scenes = path.resolve().parent, []
    for number, entry in enumerate(entries, 1):
        name = _name_of(entry)
        if not isinstance(name, str) or not name.endswith(".npz"):
            raise InputError(f"{path}: entry {number} names no .npz file: {entry!r:.200}")
        scenes.append(folder / name)
    return scenes


def _name_of(entry: Any) -> Any:
    if isinstance(entry, dict):
        return next((entry[key] for key in _PATH_KEYS if key in entry), None)
    return entry


def _about_to_replace(path: Path) -> list[Path]:
    try:
        return _named_in(path)
    except InputError as error:
        raise InputError(f"{path}: exists and is not a path list, so it is left alone") from error
