"""Where each light asks a vehicle to stop, and whether the ego did.

A map ties a light to lanes, not to a line. So each lane with a light gets the stop line that
crosses it nearest to its start, or lies shortly before; failing that, its own first edge.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from diffusion_planner.core.records import Record
from diffusion_planner.geometry.boxes import Boxes
from diffusion_planner.geometry.poses import (
    direction,
    heading_of,
    make_pose,
    points_in_frame,
    poses_from_frame,
    poses_in_frame,
)
from diffusion_planner.geometry.regions import Regions
from diffusion_planner.scene.layout import Light, LineKind
from diffusion_planner.simulation.batches import by_drive
from diffusion_planner.simulation.road import Road
from diffusion_planner.simulation.rollouts import Recording, Rollouts
from diffusion_planner.world.road_map import MapLanes, MapLines

SIGHT = 15.0  # metres before a stop line within which the ego meets its light
SET_BACK = 10.0  # most metres from a stop line to the start of its lane
_PAST_END = 1.0  # most metres from the end of a lane to its stop line
_ASIDE = 6.0  # metres beside a lane of the route within which its line holds: no way round it
_ASKEW = torch.pi / 3
_LANES_AT_ONCE = 32


@dataclass(frozen=True)
class RedLights(Record):
    """(B, T) facts about each state."""

    facing: Tensor  # the front bumper is within `SIGHT` of a stop line, whose light is red
    crossing: Tensor  # the front bumper has just crossed such a line


def red_lights(
    recordings: Sequence[Recording], road: Road, lines: MapLines, rollouts: Rollouts, ego: Boxes
) -> RedLights:
    """Judge the (B, T) footprints `ego`.

    The route says which of the lanes that fan out from a line, and so which arrow, is the ego's.
    Off the route, a light is red if it is for every way on from the ego's lane.
    """
    lanes = road.lanes[road.lanes.has_light]
    stop = stop_poses(lanes, lines)
    front = ego.corners()[..., ::3, :].mean(-2)
    state, lane = _approaches(stop).containing(front[:, :-1].flatten(0, 1))
    b, t = state // (front.shape[1] - 1), state % (front.shape[1] - 1)
    seen = poses_in_frame(make_pose(front[b, t], ego.pose[b, t, 2]), stop[lane])
    in_lane = seen[:, 1].abs() <= (lanes.left - lanes.right)[lane, 0].norm(dim=-1) / 2

    red, holds = torch.zeros_like(in_lane), torch.zeros_like(in_lane)
    point, under = road.lanes_at(front[b, t])
    for drive, rows in by_drive(recordings, rollouts.starts.recording[b]):
        route, lights, own = drive.route.to(b.device), drive.lights.to(b.device), lanes[lane[rows]]
        shown = [lights.of(own[:, None], rollouts.tick[b[rows], t[rows] + i]) for i in (0, 1)]
        red[rows] = (torch.cat(shown, -1) == Light.RED).all(-1)
        astray = ~torch.isin(rows, point[torch.isin(road.lanes.id[under], route)])
        holds[rows] = torch.isin(own.id, route) | (astray & in_lane[rows])
    holds &= (seen[:, 2].abs() < _ASKEW) & rollouts.valid[b, t + 1]

    def all_red(chosen: Tensor) -> Tensor:
        marks = torch.zeros_like(rollouts.valid)
        marks[b[chosen & red], t[chosen & red] + 1] = True
        marks[b[chosen & ~red], t[chosen & ~red] + 1] = False
        return marks

    before, after = seen[:, 0], points_in_frame(front[b, t + 1], stop[lane])[:, 0]
    crossing = all_red(holds & (before <= 0) & (after > 0))
    return RedLights(all_red(holds & (before <= 0)) | crossing, crossing)


def stop_poses(lanes: MapLanes, lines: MapLines) -> Tensor:
    """(L, 3): where each lane meets its stop line, heading squarely across the line."""
    edge = (lanes.left - lanes.right)[:, 0, :2]
    poses = make_pose(lanes.center[:, 0, :2], heading_of(edge) - torch.pi / 2)
    stops = lines.points[lines.kind == LineKind.STOP_LINE][..., :2]
    center = lanes.center[..., :2]
    lead_in = center[:, 0] - SET_BACK * direction(poses[:, 2])
    lead_out = center[:, -1] + _PAST_END * normalize(center[:, -1] - center[:, -2], dim=-1)
    paths = torch.cat([lead_in[:, None], center, lead_out[:, None]], 1)
    for rows in torch.arange(len(poses), device=poses.device).split(_LANES_AT_ONCE):
        lane, crossing = _crossings(paths[rows], stops)
        apart = (crossing[:, :2] - center[rows[lane], 0]).norm(dim=-1)
        order = (lane * 1e6 + apart.double()).argsort(stable=True)
        best = order[lane.diff(prepend=lane.new_full((1,), -1)) > 0]
        poses[rows[lane[best]]] = crossing[best]
    return poses


def _crossings(paths: Tensor, lines: Tensor) -> tuple[Tensor, Tensor]:
    """Where (L, P, 2) paths cross (S, Q, 2) lines: rising path indices, and (N, 3) poses."""
    (low, high), (line_low, line_high) = paths.aminmax(dim=1), lines.aminmax(dim=1)
    path, line = ((low[:, None] <= line_high) & (high[:, None] >= line_low)).all(-1).nonzero().T
    piece = Boxes.of_segments(lines[line, :-1], lines[line, 1:])
    along, across = points_in_frame(paths[path, None], piece.pose[:, :, None]).unbind(-1)
    share = across[..., :-1] / -across.diff()
    at = along[..., :-1] + share * along.diff()
    changes_side = (across[..., :-1] > 0) != (across[..., 1:] > 0)
    pair, q, p = (changes_side & (at.abs() <= piece.size[..., :1] / 2 + 0.01)).nonzero().T
    heading = across.diff()[pair, q, p].sign() * torch.pi / 2
    local = make_pose(pad(at[pair, q, p, None], (0, 1)), heading)
    return path[pair], poses_from_frame(local, piece.pose[pair, q])


def _approaches(stop: Tensor) -> Regions:
    """The stretch before each line. It runs a little past, lest rounding leave a gap."""
    middle = poses_from_frame(stop.new_tensor([(1 - SIGHT) / 2, 0, 0]), stop)
    return Regions(Boxes(middle, stop.new_tensor([SIGHT + 1, 2 * _ASIDE])).corners())
