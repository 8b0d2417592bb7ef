"""The road users whose futures are denoised together: every ego, then every real neighbour."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from diffusion_planner.core.records import Record
from diffusion_planner.geometry.poses import direction, make_pose
from diffusion_planner.model.packing import Packing
from diffusion_planner.scene.layout import DT, FUTURE
from diffusion_planner.scene.scene import Neighbors


def future_times(device: torch.device) -> Tensor:
    """(80,) seconds from now."""
    return torch.arange(1, FUTURE + 1, device=device) * DT


@dataclass(frozen=True)
class Agents(Record):
    """A rows, of which the first B are the egos."""

    packing: Packing
    pose: Tensor  # (A, 3) now
    speed: Tensor  # (A,) along the heading

    @classmethod
    def of(cls, ego_speed: Tensor, neighbors: Neighbors) -> Self:
        """The agents of a batch, given the egos' (B,) speeds."""
        pose = neighbors.past[:, :, -1][neighbors.valid]
        speed = (neighbors.velocity[:, :, -1][neighbors.valid] * direction(pose[:, 2])).sum(-1)
        egos = torch.ones_like(ego_speed, dtype=torch.bool)[:, None]
        return cls(
            Packing.of([egos, neighbors.valid]),
            pad(pose, (0, 0, len(egos), 0)),
            torch.cat([ego_speed, speed]),
        )

    @property
    def egos(self) -> int:
        """B."""
        return len(self.packing.mask)

    def coasting(self) -> Tensor:
        """(A, 80, 3) poses if each agent keeps its speed and heading."""
        distance = self.speed[:, None] * future_times(self.pose.device)
        heading = self.pose[:, 2:].expand_as(distance)
        ahead = distance[..., None] * direction(self.pose[:, 2:])
        return make_pose(self.pose[:, None, :2] + ahead, heading)
