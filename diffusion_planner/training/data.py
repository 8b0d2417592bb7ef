"""The scenes of a run, and the order in which it meets them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from diffusion_planner.core.draws import stream_key
from diffusion_planner.core.errors import InputError
from diffusion_planner.scene.arrays import Array
from diffusion_planner.scene.lists import read_path_list
from diffusion_planner.scene.pack import pack
from diffusion_planner.scene.store import SceneStore
from diffusion_planner.training.options import DEFAULT_EPOCHS, OptimizationOptions, TrainOptions


@dataclass(frozen=True)
class Data:
    """Both packed lists."""

    train: SceneStore
    valid: SceneStore

    def digests(self) -> dict[str, str]:
        """What each list holds, whatever its files are called."""
        return {"train_set_list": self.train.digest, "valid_set_list": self.valid.digest}


def load_data(options: TrainOptions) -> Data:
    """Read, check and pack both lists."""
    train, valid = read_path_list(options.train_set_list), read_path_list(options.valid_set_list)
    held_out = set(map(_identity, valid))
    if shared := [path for path in train if _identity(path) in held_out]:
        raise InputError(
            f"{shared[0]}: this scene is in both {options.train_set_list} and "
            f"{options.valid_set_list} ({len(shared)} in all); `diffusion-planner split` makes "
            "two lists that share no recording"
        )
    train = train[:: options.optimization.train_subsample_step]
    return Data(
        pack(options.train_set_list, train, options.store),
        pack(options.valid_set_list, valid, options.store),
    )


def _identity(path: Path) -> tuple[int, int]:
    """The same for a file under any of its names."""
    status = path.stat()
    return status.st_dev, status.st_ino


@dataclass(frozen=True)
class Timetable:
    """How the scenes are cut into steps. An epoch drops what does not fill a last batch."""

    scenes: int
    options: OptimizationOptions

    @property
    def batch_size(self) -> int:
        """Scenes a step: as asked, or all there are."""
        return min(self.options.batch_size, self.scenes)

    @property
    def steps_per_epoch(self) -> int:
        """Whole batches in the data."""
        return self.scenes // self.batch_size

    @property
    def steps(self) -> int:
        """The length of the run."""
        epochs, limit = self.options.train_epochs, self.options.max_steps
        if limit and not epochs:
            return limit
        steps = (epochs or DEFAULT_EPOCHS) * self.steps_per_epoch
        return min(steps, limit or steps)

    @property
    def epochs(self) -> int:
        """The last may be cut short."""
        return -(-self.steps // self.steps_per_epoch)

    @property
    def warm_up_steps(self) -> float:
        """How long the learning rate rises."""
        epochs = self.options.warm_up_epoch
        return self.steps / 16 if epochs is None else epochs * self.steps_per_epoch

    def batches(self, epoch: int) -> Array:
        """(steps, batch_size) scene indices for an epoch, counted from 0."""
        generator = np.random.default_rng(stream_key(self.options.seed, epoch, "order"))
        order = generator.permutation(self.scenes)[: self.steps_per_epoch * self.batch_size]
        return order.reshape(-1, self.batch_size)[: self.steps - epoch * self.steps_per_epoch]

    def rate_factor(self, step: int) -> float:
        """The share of the peak learning rate: a linear warm-up, then a linear decay to zero."""
        warm_up = self.warm_up_steps
        if step + 1 <= warm_up:
            return (step + 1) / warm_up
        return min(1.0, (self.steps - step) / max(self.steps - warm_up, 1))
