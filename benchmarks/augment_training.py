"""What augmentation does to a planner that reads its speed from the history alone.

Quintic offsets the velocity and scales the history, so its targets start at another speed than
their histories end with. This measures that mismatch, and trains the tiny preset with and without
each cause. Planners are scored on recordings of the same town that they never saw: as recorded,
and from the starts that the frenet augmenter gives.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.town import command, packed, town_scenes
from diffusion_planner.augment import quintic
from diffusion_planner.augment.apply import augment
from diffusion_planner.augment.options import AugmentOptions
from diffusion_planner.core.draws import Draws
from diffusion_planner.evaluation.metrics import measure
from diffusion_planner.evaluation.planners import load_planner
from diffusion_planner.model.features import ego_speed
from diffusion_planner.scene.layout import DT
from diffusion_planner.scene.scene import Scene

MINUTES, STEPS, SEEDS = 30, 1000, (0, 1)
# The trainer's flags, and whether quintic offsets the velocity.
CASES = {
    "none": ({"use_data_augment": False}, True),
    "quintic": ({}, True),
    "quintic_no_noise": ({"ego_past_noise_std": 0}, True),
    "quintic_pose_only": ({"ego_past_noise_std": 0}, False),
}


def accepted(scene: Scene, flags: dict[str, Any]) -> Scene:
    """The scenes that an augmenter accepts when it tries all; without one, all as recorded."""
    if not flags.get("use_data_augment", True):
        return scene
    options = AugmentOptions.from_flat(flags | {"augment_prob": 1.0})
    result = augment(scene, Draws.of(0, 0, torch.arange(len(scene.goal))), options)
    return result.scene[result.accepted]


def score(run: Path, recorded: Scene, displaced: Scene) -> dict[str, float]:
    """Errors in m and m/s of a run's last planner."""
    planner = load_planner(str(run / "latest.pth"), torch.device("cpu"))
    plan, recovery = planner(recorded), measure(planner(displaced), displaced)
    errors, first_step = measure(plan, recorded), (plan.ego - recorded.ego.future)[:, 0, 0]
    figures = {
        "ade": errors["ade"],
        "lateral": errors["lateral"],
        "distance_at_1s": errors["distance"][:, 9],
        "first_speed_error": first_step.abs() / DT,
        "displaced_lateral": recovery["lateral"],
    }
    return {name: float(values.mean()) for name, values in figures.items()}


def main() -> None:
    """Print the figures as one JSON object, with one value for each seed."""
    figures: dict[str, dict[str, Any]] = {}
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        command("split", town_scenes(root, MINUTES), out=root, valid_fraction=0.2)
        store = packed(root / "valid.json", root)
        recorded = store.batch(np.arange(len(store)))
        displaced = accepted(recorded, {"augment_type": "frenet"})
        few = json.loads((root / "valid.json").read_text())[::40]  # the trainer needs a list
        (root / "few.json").write_text(json.dumps(few))
        common = {"train_set_list": root / "train.json", "valid_set_list": root / "few.json"}
        common |= {"preset": "tiny", "batch_size": 32, "max_steps": STEPS, "store_dir": root}
        for name, (flags, pushes) in CASES.items():
            with patch.object(
                quintic, "VELOCITY_RANGE", quintic.VELOCITY_RANGE if pushes else (0, 0)
            ):
                ego, scores = accepted(recorded, flags).ego, []
                for seed in SEEDS:
                    run = root / f"{name}{seed}"
                    command("train", exp_name=name, save_dir=run, seed=seed, **common, **flags)
                    scores.append(score(run, recorded, displaced))
            mismatch = (ego.future[:, 0, 0] / DT - ego_speed(ego.past)).abs()
            figures[name] = {
                "speed_mismatch_mean": round(float(mismatch.mean()), 3),
                "speed_mismatch_p95": round(float(mismatch.quantile(0.95)), 3),
                **{key: [round(each[key], 3) for each in scores] for key in scores[0]},
            }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
