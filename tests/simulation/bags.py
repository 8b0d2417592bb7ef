"""Save roots converted from stories on one straight road, 3.5 m wide with a light at s = 50."""

import torch

from diffusion_planner.cli.main import main
from diffusion_planner.evaluation.planners import constant_velocity
from diffusion_planner.geometry.poses import poses_from_frame, poses_in_frame
from tests.ingest.bag_builder import GOAL, write_bag


def convert(folder, stories, *flags):
    """Write a bag for each named story, and return the save root that they are converted into."""
    for name, story in stories.items():
        write_bag(folder / "data", story.rows(), time=name)
    words = [folder / "data", "--save_root", folder / "scenes", "--num_workers", 1]
    words += ["--min_frames", 111, "--min_distance", 0, *flags]
    assert main(["convert", *map(str, words)]) == 0
    return folder / "scenes"


def scripted(speed=lambda s: 8.0, left=lambda s: 0.0):
    """A planner that knows where it is from the goal. Both arguments are functions of that `s`."""

    def planner(scene):
        here = poses_in_frame(torch.zeros(3), scene.goal)[:, 0] + GOAL
        ways = torch.zeros(len(here), 80, 3)
        for way, s in zip(ways, here.tolist(), strict=True):
            way[:, 0], way[:, 1] = s - GOAL + speed(s) * torch.arange(1, 81) / 10, left(s)
        return constant_velocity(scene).replace(ego=poses_from_frame(ways, scene.goal[:, None]))

    return planner
