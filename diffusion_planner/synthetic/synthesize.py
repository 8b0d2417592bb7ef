"""The `synthesize` command: one town, its map, and bags of drives through it."""

from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from tqdm import tqdm

from diffusion_planner.core.errors import InputError
from diffusion_planner.core.files import atomic, check_version, read_json, write_json
from diffusion_planner.core.workers import Died, Progress, run_tasks, usable_cores
from diffusion_planner.ingest.folders import recover
from diffusion_planner.scene.layout import TICK_NS
from diffusion_planner.synthetic.bag import write_bag
from diffusion_planner.synthetic.drives import Stage
from diffusion_planner.synthetic.lane_graph import LaneGraph
from diffusion_planner.synthetic.options import SynthesizeOptions
from diffusion_planner.synthetic.osm import write_map
from diffusion_planner.synthetic.town import generate_town

_MANIFEST = "synthesized.json"
_VERSION = 1  # raise it whenever a seed comes to mean another town or other drives

_TICKS_PER_MINUTE = 600
_BAG_TICKS, _SHORTEST_SPLIT = 900, 400
_FIRST_STAMP_NS = 1_735_722_000 * 10**9  # 2025-01-01 09:00 UTC
_BAG_INTERVAL_NS = 2000 * TICK_NS


@dataclass(frozen=True)
class _Bag:
    """One bag to make. Its content depends on its seed, index and length alone."""

    folder: Path
    seed: int
    index: int
    ticks: int

    def __call__(self, progress: Progress) -> OSError | None:
        """Make it. A failure to write is returned, so that it reaches the parent process."""
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=[self.index]))
        recording = _stage(self.seed).record(self.ticks, from_rest=self.index % 3 == 1, rng=rng)
        try:
            write_bag(recording, self.folder, _FIRST_STAMP_NS + self.index * _BAG_INTERVAL_NS, rng)
        except OSError as error:
            return error
        return None


def synthesize(options: SynthesizeOptions) -> str:
    """Write the map and the bags that are not there yet, and say where they are."""
    name = f"town{options.seed}"
    map_folder, bag_folder = options.save_root / "map" / name, options.save_root / "bag" / name
    bags = [
        _Bag(bag_folder / f"{name}-{index:03d}", options.seed, index, ticks)
        for index, ticks in enumerate(_split(round(options.minutes * _TICKS_PER_MINUTE)))
    ]
    options.save_root.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(options.save_root / f".{name}.lock", blocking=False):
            _claim(map_folder, bag_folder, options)
            missing = [bag for bag in bags if not bag.folder.exists()]
            _make(missing, options.num_workers or usable_cores())
    except Timeout as error:
        raise InputError(f"{bag_folder}: another run is writing it") from error
    kept = f" ({len(bags) - len(missing)} already there)" if len(missing) < len(bags) else ""
    return (
        f"{options.minutes:g} min of driving in {len(bags)} bag{'s' * (len(bags) > 1)}{kept}: "
        f"{bag_folder}\nmap: {map_folder}"
    )


def town_of(seed: int) -> LaneGraph:
    """The town that `--seed` stands for."""
    return generate_town(np.random.default_rng(seed))


@lru_cache(maxsize=1)
def _stage(seed: int) -> Stage:
    return Stage(town_of(seed))


def _split(ticks: int) -> list[int]:
    """The length of each bag. There are two or more, unless they would be too short to convert."""
    count = max(round(ticks / _BAG_TICKS), 2 if ticks >= _SHORTEST_SPLIT else 1)
    return [(ticks + index) // count for index in range(count)]


def _claim(map_folder: Path, bag_folder: Path, options: SynthesizeOptions) -> None:
    """Write the map, unless an earlier run with these options did. Refuse anything else there."""
    manifest = {"version": _VERSION, "seed": options.seed, "minutes": options.minutes}
    if (path := map_folder / _MANIFEST).exists():
        found = read_json(path)
        if isinstance(found, dict) and isinstance(found.get("version"), int):
            check_version(path, found["version"], _VERSION)
        if found != manifest:
            raise InputError(
                f"{path}: this town was synthesized with other options or by another release; "
                "choose another --seed or --save_root"
            )
        return
    for folder in (map_folder, bag_folder):
        if folder.exists():
            raise InputError(
                f"{folder}: exists without {path}, so it is not this command's to fill; "
                "choose another --seed or --save_root"
            )
    recover(map_folder)
    with atomic(map_folder) as partial:
        write_map(town_of(options.seed), partial)
        write_json(partial / _MANIFEST, manifest)


def _make(bags: list[_Bag], workers: int) -> None:
    for bag in bags:
        recover(bag.folder)
    with closing(run_tasks(bags, min(workers, len(bags)), lambda index, share: None)) as results:
        for index, result in tqdm(results, "synthesize", len(bags), unit="bag", disable=None):
            if result is not None:
                cause = "its process died" if isinstance(result, Died) else result.strerror
                raise InputError(f"{bags[index].folder}: {cause}; the same command resumes here")
