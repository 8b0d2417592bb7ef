"""Oriented boxes: footprints, overlap and distance. Leading shapes broadcast."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from diffusion_planner.core.records import Record
from diffusion_planner.geometry.poses import (
    direction,
    heading_of,
    make_pose,
    points_in_frame,
    rotate,
)


@dataclass(frozen=True)
class Boxes(Record):
    """Rectangles in the plane."""

    pose: Tensor  # (..., 3) of the centre
    size: Tensor  # (..., 2) length, width

    @classmethod
    def of_ego(cls, pose: Tensor, shape: Tensor) -> Self:
        """Footprints at (..., 3) rear-axle poses; `shape` is (..., 3) wheelbase, length, width."""
        centre = pose[..., :2] + direction(pose[..., 2]) * shape[..., :1] / 2
        return cls(make_pose(centre, pose[..., 2]), shape[..., 1:].expand_as(centre))

    @classmethod
    def of_segments(cls, start: Tensor, end: Tensor) -> Self:
        """Line segments between (..., 2) points, as boxes of no width."""
        span = end - start
        length = span.norm(dim=-1)
        size = torch.stack([length, torch.zeros_like(length)], -1)
        return cls(make_pose((start + end) / 2, heading_of(span)), size)

    def grown(self, margin: Tensor | float) -> Self:
        """The boxes with `margin` added on every side."""
        return self.replace(size=self.size + 2 * margin)

    def corners(self) -> Tensor:
        """(..., 4, 2): front left, rear left, rear right, front right."""
        x, y = (self.size / 2).unbind(-1)
        local = torch.stack([torch.stack([x, -x, -x, x], -1), torch.stack([y, y, -y, -y], -1)], -1)
        return rotate(local, self.pose[..., 2:]) + self.pose[..., None, :2]


def separation(a: Boxes, b: Boxes) -> Tensor:
    """The widest gap along any side's normal.

    It is negative exactly where the boxes overlap, and then minus the depth. Elsewhere it is at
    most their distance.
    """
    turn = a.pose[..., 2] - b.pose[..., 2]
    cos, sin = turn.cos().abs(), turn.sin().abs()

    def gap(own: Boxes, other: Boxes) -> Tensor:
        x, y = points_in_frame(other.pose[..., :2], own.pose).abs().unbind(-1)
        length, width = other.size.unbind(-1)
        along = x - (own.size[..., 0] + length * cos + width * sin) / 2
        across = y - (own.size[..., 1] + length * sin + width * cos) / 2
        return torch.maximum(along, across)

    return torch.maximum(gap(a, b), gap(b, a))
