"""Scenes packed for training: real elements only, in flat files that are memory-mapped.

Each tensor of `Scene` is one file. That of a set of elements holds the rows of every scene end
to end, and the set's `count` file says how many belong to each.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from diffusion_planner.core.files import read_json
from diffusion_planner.scene.arrays import Array
from diffusion_planner.scene.scene import Scene

MANIFEST = "manifest.json"


class SceneStore:
    """Random access to the scenes that `scene.pack.pack` wrote to a folder."""

    def __init__(self, folder: Path) -> None:
        manifest = read_json(folder / MANIFEST)
        self.digest: str = manifest["digest"]  # of the content, wherever the files lie
        self.skipped: dict[str, int] = manifest["skipped"]
        self._columns: dict[str, Array] = {
            name: np.asarray(np.memmap(folder / name, dtype, "r", shape=tuple(shape)))
            if shape[0]
            else np.zeros(shape, dtype)
            for name, (dtype, shape) in manifest["columns"].items()
        }
        self.entry = self._columns.pop("entry")  # (scenes,) each one's index in the list
        groups = [name.removesuffix(".count") for name in self._columns if name.endswith(".count")]
        self._counts = {group: self._columns.pop(f"{group}.count") for group in groups}
        self._starts = {group: np.cumsum(count) - count for group, count in self._counts.items()}

    def __len__(self) -> int:
        return len(self.entry)

    def __str__(self) -> str:
        skipped = [f"{count} {reason}" for reason, count in self.skipped.items()]
        return f"{len(self)} scenes" + (f" (skipped: {', '.join(skipped)})" if skipped else "")

    def batch(self, indices: Array) -> Scene:
        """The scenes at (B,) indices, with as many slots as the fullest needs."""
        leaves, rows = {}, {}
        for group, count in self._counts.items():
            slot = np.arange(count[indices].max())
            valid = leaves[f"{group}.valid"] = slot < count[indices, None]
            rows[group] = valid, (self._starts[group][indices, None] + slot)[valid]
        for name, column in self._columns.items():
            if (group := name.partition(".")[0]) in rows:
                valid, row = rows[group]
                leaves[name] = np.zeros(valid.shape + column.shape[1:], column.dtype)
                leaves[name][valid] = column[row]
            else:
                leaves[name] = column[indices]
        return Scene.from_leaves({name: torch.from_numpy(leaf) for name, leaf in leaves.items()})

    def batches(self, indices: Iterable[Array], device: torch.device) -> Iterator[Scene]:
        """Batches on `device`. A GPU gets each one while the next is being gathered."""
        if device.type == "cpu":
            yield from map(self.batch, indices)
            return
        with ThreadPoolExecutor(
            1, initializer=torch.cuda.set_device, initargs=(device.index or 0,)
        ) as pool:
            waiting = []
            for each in indices:
                waiting.append(pool.submit(self._pinned, each))
                if len(waiting) > 2:
                    yield waiting.pop(0).result().to(device)
            yield from (future.result().to(device) for future in waiting)

    def _pinned(self, indices: Array) -> Scene:
        return self.batch(indices).map(torch.Tensor.pin_memory)
