"""The cost of a training step of the base preset, beside that of computing every slot.

A scene has 24 neighbours and a typical map, 130 tokens in all. The baseline is the same network
with all of the Autoware node's slots counted as real, which is what padding costs when it is not
skipped. FLOPs are torch's count of a whole step, forward and backward, attention included.
"""

import json
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from diffusion_planner.core.devices import choose_device
from diffusion_planner.model.normalization import load_normalization
from diffusion_planner.scene import layout
from diffusion_planner.scene.scene import Scene
from diffusion_planner.training.learner import Learner, deterministic
from diffusion_planner.training.options import TrainOptions
from diffusion_planner.training.ranks import Ranks
from tests.model.samples import circle_scene

TYPICAL = {"neighbors": 24, "lanes": 72, "route": 6, "polygons": 3, "lines": 24}
FULL_MAP = {
    "lanes": layout.LANE_SLOTS,
    "route": layout.ROUTE_SLOTS,
    "polygons": layout.POLYGON_SLOTS,
    "lines": layout.LINE_SLOTS,
}
EVERY_SLOT = FULL_MAP | {"neighbors": layout.NEIGHBOR_SLOTS}
BATCH_SIZE = {"cpu": 16, "cuda": 128}
STEPS = 5


def scene_with(counts: dict[str, int]) -> Scene:
    """A scene with that many elements of each kind."""
    scene = circle_scene()
    groups = {name: (getattr(scene, name), count) for name, count in counts.items()}
    return scene.replace(
        **{name: group[torch.arange(n) % len(group.valid)] for name, (group, n) in groups.items()}
    )


def gflop(learner: Learner, scene: Scene) -> float:
    """The counter does not know the CPU's fused attention, so the plain form is counted."""
    batch = Scene.stack([scene] * 2).to(learner.ranks.device)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        learner.step(batch, 2, 1e-4)
    return counter.get_total_flops() / 2 / 1e9


def scenes_per_s(learner: Learner, scene: Scene) -> float:
    """By the median step, after one to warm up."""
    size = BATCH_SIZE[learner.ranks.device.type]
    batch, times = Scene.stack([scene] * size).to(learner.ranks.device), []
    for _ in range(1 + STEPS):
        started = time.perf_counter()
        learner.step(batch, size, 1e-4)["gradient_norm"].item()
        times.append(time.perf_counter() - started)
    return size / float(np.median(times[1:]))


def main() -> None:
    """Print the figures as one JSON object."""
    options = TrainOptions(exp_name="timed", train_set_list=Path(), valid_set_list=Path())
    learner = Learner(options, load_normalization(), Ranks(choose_device("auto")))
    typical, padded = scene_with(TYPICAL), scene_with(EVERY_SLOT)
    with deterministic():
        rate, padded_rate = scenes_per_s(learner, typical), scenes_per_s(learner, padded)
        figures = {
            "gflop_per_scene": gflop(learner, typical),
            "full_map_gflop_per_scene": gflop(learner, scene_with(TYPICAL | FULL_MAP)),
            "padded_gflop_per_scene": gflop(learner, padded),
            "scenes_per_s": rate,
            "padded_scenes_per_s": padded_rate,
            "over_padded": rate / padded_rate,
        }
    rounded = {name: round(value, 2) for name, value in figures.items()}
    print(json.dumps(rounded | {"device": learner.ranks.device.type}))


if __name__ == "__main__":
    main()
