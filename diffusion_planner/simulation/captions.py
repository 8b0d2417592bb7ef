"""What goes wrong in each state of a rollout, in words."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from diffusion_planner.simulation.events import find_events
from diffusion_planner.simulation.mileposts import Mileposts
from diffusion_planner.simulation.progress import CORRIDOR
from diffusion_planner.simulation.rollouts import Recording, Rollouts
from diffusion_planner.simulation.score import WRONG_WAY

NEAR_MISS = 0.5  # metres
_LINGER = 15  # states for which a caption stays
_MOST = 3  # captions that fit in a bar


def captions(recording: Recording, rollout: Rollouts) -> list[str]:
    """A line for each state of one rollout on the CPU. It is empty where all is well."""
    events, posts = find_events([recording], rollout.alone())[0], Mileposts(recording.drive)
    others, states = events.others, torch.arange(len(rollout.valid))
    place, astray, _ = posts.locate(rollout)
    touched = _lingering(others.gap <= 0)
    marks = {
        "the plan is not finite": rollout.failed & (states == rollout.valid.sum() - 1),
        "collision": _lingering(others.at_fault),
        "hit by another": _lingering(others.hit & ~others.at_fault),
        "off the road": _lingering(events.off_road),
        "ran a red light": _lingering(events.red.crossing),
        "off the route": astray > CORRIDOR,
        "against the lane": events.against_lane > WRONG_WAY,
        "stalled": posts.stalled(rollout, place, events.red.facing),
        "near miss": _lingering(others.gap < NEAR_MISS) & ~touched,
        "under 1 s from a collision": others.close_call & ~touched,
    }
    return [
        ", ".join([name for name, holds in zip(marks, row, strict=True) if holds][:_MOST])
        for row in torch.stack(list(marks.values()), -1).tolist()
    ]


def _lingering(marks: Tensor) -> Tensor:
    return pad(marks, (_LINGER - 1, 0)).unfold(0, _LINGER, 1).any(-1)
