"""Losses for a planned footprint that comes too near a road border or a road user.

Neither asks for more room than the recorded driver left, so a plan that copies the recording
costs nothing.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from diffusion_planner.core.records import masked
from diffusion_planner.geometry.boxes import Boxes, separation
from diffusion_planner.scene.layout import AgentKind
from diffusion_planner.scene.scene import Scene
from diffusion_planner.training.options import LossOptions

_STEPS = slice(4, None, 5)  # every half second
_NEAREST_SEGMENTS = 6
_MARGINS = [(int(k), f"neighbor_collision_margin_{k.name.lower()}") for k in AgentKind]
_FAR = 1e3  # metres; the gap to what is not there


def border_intrusion(plan: Tensor, scene: Scene, options: LossOptions) -> Tensor:
    """(B,) mean depth in metres by which (B, 80, 3) plans enter the margin of road borders."""
    start, end, is_border = scene.lines.segments()
    middles = torch.where(is_border[..., None], (start + end) / 2, _FAR)
    rows = torch.arange(len(plan), device=plan.device)[:, None, None]

    def gap(footprints: Boxes) -> Tensor:
        distance = torch.cdist(footprints.pose[..., :2].detach(), middles)
        near = distance.topk(min(_NEAREST_SEGMENTS, middles.shape[1]), largest=False).indices
        segments = Boxes.of_segments(start[rows, near], end[rows, near])
        gaps = separation(footprints[:, :, None], segments)
        return _least(gaps - options.road_border_margin, is_border[rows, near])

    return _intrusion(gap, plan, scene)


def neighbor_intrusion(plan: Tensor, scene: Scene, options: LossOptions) -> Tensor:
    """(B,) mean depth by which plans enter the margin of road users, as those were recorded."""
    others = scene.neighbors
    kinds = others.kind[:, None, :, -1]
    margin = sum((kinds == kind) * getattr(options, name) for kind, name in _MARGINS)
    boxes = Boxes(others.future[:, :, _STEPS].transpose(1, 2), others.size[:, None, :, -1])
    present = others.future_valid[:, :, _STEPS].transpose(1, 2)

    def gap(footprints: Boxes) -> Tensor:
        return _least(separation(footprints[:, :, None], boxes) - margin, present)

    return _intrusion(gap, plan, scene)


def _least(gaps: Tensor, valid: Tensor) -> Tensor:
    return pad(gaps.masked_fill(~valid, _FAR), (0, 1), value=_FAR).amin(-1)


def _intrusion(gap: Callable[[Boxes], Tensor], plan: Tensor, scene: Scene) -> Tensor:
    planned, recorded = (
        gap(Boxes.of_ego(poses[:, _STEPS], scene.ego.shape[:, None]))
        for poses in (plan, scene.ego.future)
    )
    return masked((recorded.clamp(max=0) - planned).relu().mean(-1), scene.ego.has_target)
