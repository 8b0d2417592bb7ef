"""How far a rollout got along the recorded route, and how far it strayed from the recorded path.

As in nuPlan, the route is the lanes that the recording drove. Each rollout is matched only to the
stretch that begins at its start, so a later pass over the same place cannot be mistaken for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from diffusion_planner.core.records import Record, masked
from diffusion_planner.geometry.poses import direction, points_in_frame
from diffusion_planner.simulation.batches import by_drive
from diffusion_planner.simulation.road import Road
from diffusion_planner.simulation.rollouts import Recording, Rollouts

LEAST = 2.0  # metres; less progress counts as this much, and reversing by more as none
CORRIDOR = 8.0  # metres beside the recorded path within which travel counts: two lanes' width
_SPACING = 0.5  # metres between the poses of a path
_MARGIN = 5.0  # metres of path beyond what a rollout could have reached
_LONGEST = 1000.0
_PAIRS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Progress(Record):
    """B rollouts beside their recordings."""

    driven: Tensor  # (B,) metres along the route
    recorded: Tensor  # (B,) the same for the recording, in the time that the rollout was given
    error: Tensor  # (B, T) metres beside the recorded path, which runs straight on at its end

    @property
    def ratio(self) -> Tensor:
        """(B,) the score's progress term."""
        ratio = (self.driven.clamp(min=LEAST) / self.recorded.clamp(min=LEAST)).clamp(max=1)
        return masked(ratio, self.driven >= -LEAST)


def progress_on(road: Road, recordings: Sequence[Recording], rollouts: Rollouts) -> Progress:
    """The progress of rollouts that share one map."""
    starts, device = rollouts.starts, rollouts.pose.device
    recorded = torch.zeros_like(rollouts.pose)
    steps = torch.arange(recorded.shape[1], device=device).minimum(starts.steps[:, None])
    drives = [(d.path().to(device), r) for d, r in by_drive(recordings, starts.recording)]
    for poses, rows in drives:
        recorded[rows] = poses[(starts.tick[rows, None] + steps[rows]).clamp(max=len(poses) - 1)]

    reach = _odometer(rollouts.pose).maximum(_odometer(recorded))[:, -1].clamp(max=_LONGEST)
    ahead = torch.arange(0, float(reach.max()) + _MARGIN, _SPACING, device=device)
    ahead = ahead.minimum(((reach[:, None] + _MARGIN) / _SPACING).floor() * _SPACING)
    path = recorded.new_zeros(*ahead.shape, 3)
    for poses, rows in drives:
        path[rows] = _path(poses, starts.tick[rows], ahead[rows])

    forward = _route_direction(road, path)
    driven, error = _follow(rollouts.pose, path, forward)
    return Progress(driven, _follow(recorded, path, forward)[0], error)


def _odometer(poses: Tensor) -> Tensor:
    return pad(poses[..., :2].diff(dim=-2).norm(dim=-1), (1, 0)).double().cumsum(-1)


def _path(poses: Tensor, tick: Tensor, ahead: Tensor) -> Tensor:
    """(B, K, 3): the first of a drive's poses that lie (B, K) metres on from (B,) ticks."""
    odometer = _odometer(poses)
    index = torch.searchsorted(odometer, odometer[tick, None] + ahead)
    return poses[index.clamp(max=len(poses) - 1)]


def _route_direction(road: Road, path: Tensor) -> Tensor:
    """The lane's direction along a path; its own where it follows no lane."""
    lane, own = road.flow(path).forward, direction(path[..., 2])
    return lane.where((lane * own).sum(-1, keepdim=True) > 0.5**0.5, own)


def _follow(poses: Tensor, path: Tensor, forward: Tensor) -> tuple[Tensor, Tensor]:
    """The (B,) progress and (B, T) errors of (B, T, 3) poses along (B, K) paths.

    Going back always counts. Going on does not once the ego has faced back, or a car that drives
    in circles would be paid for where it happens to end.
    """
    points, origin = poses[..., :2], path[:, :1, :2]
    count = -(-_PAIRS_AT_ONCE // (poses.shape[1] * path.shape[1]))
    parts = zip((points - origin).split(count), (path[..., :2] - origin).split(count), strict=True)
    exact = "donot_use_mm_for_euclid_dist"
    nearest = torch.cat([torch.cdist(a, b, compute_mode=exact).min(-1).indices for a, b in parts])
    rows = torch.arange(len(path), device=path.device)[:, None]
    error = points_in_frame(points, path[rows, nearest])[..., 1].abs()
    onward = forward[rows, nearest[:, 1:]]
    gained = (points.diff(dim=1) * onward).sum(-1)
    turned_back = ((direction(poses[:, 1:, 2]) * onward).sum(-1) < 0).cumsum(-1) > 0
    on_route = (error[:, 1:] <= CORRIDOR) & ~turned_back
    return masked(gained, on_route | (gained < 0)).sum(-1), error
