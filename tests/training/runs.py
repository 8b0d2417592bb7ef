"""Small training runs, typed as users type them."""

import json

import torch

from diffusion_planner.scene.npz import save_scene
from tests.model.samples import varied_scene


def write_list(path, seeds):
    scenes = [path.parent / f"{path.stem}_{seed}.npz" for seed in seeds]
    for seed, scene in zip(seeds, scenes, strict=True):
        save_scene(scene, varied_scene(seed))
    path.write_text(json.dumps([str(scene) for scene in scenes]))
    return scenes


def settings(lists, **changes):
    usual = {
        "exp_name": "test",
        "train_set_list": lists / "train.json",
        "valid_set_list": lists / "valid.json",
        "preset": "tiny",
        "batch_size": 7,
        "train_epochs": 1,
        "device": "cpu",
        "closed_loop_rollouts": 0,
    }
    return {name: value for name, value in (usual | changes).items() if value is not None}


def flags(lists, **changes):
    return [word for k, v in settings(lists, **changes).items() for word in (f"--{k}", str(v))]


def latest(folder):
    return torch.load(folder / "latest.pth", weights_only=True)


def same_weights(a, b):
    first, second = latest(a), latest(b)
    return all(
        torch.equal(weight, second[key][name])
        for key in ("model", "ema_state_dict")
        for name, weight in first[key].items()
    )


def table(folder):
    header, *rows = (
        line.split("\t") for line in (folder / "train_log.tsv").read_text().splitlines()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]
