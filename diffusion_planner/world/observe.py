"""The one way to look at the world: a road map and a drive, seen as ego-frame scenes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from diffusion_planner.core.records import masked
from diffusion_planner.geometry.poses import (
    direction,
    forward_axis,
    heading_of,
    make_pose,
    rotation_matrix,
)
from diffusion_planner.scene import layout
from diffusion_planner.scene.layout import FUTURE, PAST, TICK_NS
from diffusion_planner.scene.scene import (
    Ego,
    Lanes,
    Lines,
    Neighbors,
    Polygons,
    Scene,
    StaticObjects,
)
from diffusion_planner.world.drive import Drive, EgoState, Poses
from diffusion_planner.world.road_map import MapLanes, RoadMap
from diffusion_planner.world.tracks import Tracks

RANGE = 100.0  # metres along each map axis
MAX_YAW_RATE = 0.95
MIN_STEERING_SPEED = 0.2
SAME_PASS = 2  # lanes along a route; each one further from the recorded place counts as a metre


def observe(road_map: RoadMap, drive: Drive, tick: Tensor, ego: EgoState | None = None) -> Scene:
    """The scenes at (B,) ticks, as seen from `ego`, which defaults to the recorded one.

    Futures are always the recording's. Each set of elements gets as many slots as the world can
    fill, up to the node's limit, with the valid ones first.
    """
    ego = ego or EgoState.recorded(drive, tick)
    now = ego.past[:, -1]
    view = _View(now.position, rotation_matrix(now.orientation))
    in_range = view.in_range(road_map.lanes.points())

    def lanes(index: Tensor, valid: Tensor) -> Lanes:
        chosen = road_map.lanes[index]
        return _lanes(view, chosen, drive.lights.of(chosen, tick), valid)

    ends = road_map.lanes.center[:, :: layout.LANE_POINTS - 2]  # the node ranks by points 0 and 18
    line_index, line_valid = view.nearest(road_map.lines.points, layout.LINE_SLOTS)
    lines = road_map.lines[line_index]
    area_index, area_valid = view.nearest(road_map.polygons, layout.POLYGON_SLOTS)
    return Scene(
        ego=_ego(view, drive, tick, ego),
        neighbors=_neighbors(view, drive.tracks, tick),
        static_objects=_no_static_objects(tick),
        lanes=lanes(*view.nearest(ends, layout.LANE_SLOTS, in_range)),
        route=lanes(*_route_ahead(view, road_map.lanes, drive, tick, in_range)),
        polygons=Polygons(area_valid, view.points(road_map.polygons[area_index])).zeroed(),
        lines=Lines(line_valid, lines.kind, view.points(lines.points)).zeroed(),
        goal=view.poses(drive.goal.map(lambda tensor: tensor.expand(len(tick), -1))),
    )


@dataclass(frozen=True)
class _View:
    """B viewpoints. As in the node, the full 3D pose is applied and then height is dropped."""

    position: Tensor  # (B, 3)
    rotation: Tensor  # (B, 3, 3)

    def vectors(self, vectors: Tensor) -> Tensor:
        """(B, ..., 3) map vectors as (B, ..., 2)."""
        flat = vectors.unsqueeze(1).flatten(1, -2)
        return (flat @ self.rotation[..., :2]).reshape(*vectors.shape[:-1], 2)

    def points(self, points: Tensor) -> Tensor:
        return self.vectors(points - self.position.reshape(-1, *(1,) * (points.ndim - 2), 3))

    def planar(self, position: Tensor, forward: Tensor) -> Tensor:
        return make_pose(self.points(position), heading_of(self.vectors(forward)))

    def poses(self, poses: Poses) -> Tensor:
        return self.planar(poses.position, forward_axis(poses.orientation))

    def offsets(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The (B, N, P) map-axis offsets of (N, P, 3) points."""
        x, y = self.position[:, 0, None, None], self.position[:, 1, None, None]
        return points[..., 0].contiguous() - x, points[..., 1].contiguous() - y

    def in_range(self, points: Tensor) -> Tensor:
        x, y = self.offsets(points)
        return torch.maximum(x.abs(), y.abs()).amin(-1) <= RANGE

    def nearest(
        self, points: Tensor, slots: int, in_range: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Indices of the nearest (N, P, 3) elements in range, and which slots they fill."""
        in_range = self.in_range(points) if in_range is None else in_range
        x, y = self.offsets(points)
        distance = (x * x + y * y).amin(-1).masked_fill(~in_range, torch.inf)
        index = distance.argsort(dim=-1, stable=True)[:, :slots]
        return index, in_range.gather(-1, index)


def _ego(view: _View, drive: Drive, tick: Tensor, state: EgoState) -> Ego:
    steps = torch.arange(1, FUTURE + 1, device=tick.device)
    future = drive.odometry.at(drive.ego_stamp[tick, None] + steps * TICK_NS)
    has_target = tick + FUTURE < len(drive.timestamp)
    past = view.poses(state.past)
    past[:, -1] = 0

    speed = state.motion.velocity.norm(dim=-1)
    steers = speed >= MIN_STEERING_SPEED
    yaw_rate = masked(state.motion.yaw_rate.clamp(-MAX_YAW_RATE, MAX_YAW_RATE), steers)
    return Ego(
        past=past,
        future=masked(view.poses(future), has_target),
        has_target=has_target,
        velocity=state.motion.velocity,
        acceleration=state.motion.acceleration,
        steering=masked(torch.atan(yaw_rate * drive.ego_shape[0] / speed), steers),
        yaw_rate=yaw_rate,
        shape=drive.ego_shape.expand(len(tick), 3),
        turn_indicators=state.turn_indicators,
    )


def _neighbors(view: _View, tracks: Tracks, tick: Tensor) -> Neighbors:
    now = tracks.nearest(tick, view.position, layout.NEIGHBOR_SLOTS)
    valid = now >= 0
    rows = now[..., None] + torch.arange(1 - PAST, FUTURE + 1, device=tick.device)
    first, last = tracks.first[now, None], tracks.last[now, None]
    future_valid = (rows <= last)[..., PAST:]
    rows = rows.clamp(first, last)  # so a young track's history repeats its first sighting
    poses = view.planar(tracks.rows.position[rows], tracks.rows.forward[rows])
    past, past_rows = poses[:, :, :PAST], rows[..., :PAST]
    return Neighbors(
        valid=valid,
        past=past,
        kind=tracks.rows.kind[past_rows].long(),
        velocity=tracks.rows.speed[past_rows, None] * direction(past[..., 2]),
        size=tracks.rows.size[past_rows],
        past_valid=valid[..., None].expand_as(past_rows),
        future=masked(poses[:, :, PAST:], future_valid),
        future_valid=future_valid,
    ).zeroed()


def _no_static_objects(tick: Tensor) -> StaticObjects:
    empty = torch.zeros(len(tick), 0, 3, device=tick.device)
    return StaticObjects(empty[..., 0].bool(), empty[..., 0].long(), empty, empty[..., :2])


def _lanes(view: _View, lanes: MapLanes, light: Tensor, valid: Tensor) -> Lanes:
    return Lanes(
        valid=valid,
        center=view.points(lanes.center),
        left=view.points(lanes.left),
        right=view.points(lanes.right),
        left_type=lanes.left_type,
        right_type=lanes.right_type,
        light=light,
        speed_limit=lanes.speed_limit,
    ).zeroed()


def _route_ahead(
    view: _View, lanes: MapLanes, drive: Drive, tick: Tensor, in_range: Tensor
) -> tuple[Tensor, Tensor]:
    """Indices of the route's lanes, from the nearest until one is out of range."""
    route = drive.route
    if not len(route) or not len(lanes.id):
        return in_range[:, :0].long(), in_range[:, :0]
    index = torch.searchsorted(lanes.id, route).clamp(max=len(lanes.id) - 1)
    usable = in_range[:, index] & (lanes.id[index] == route)  # a cropped map lacks distant lanes
    distance = (lanes.center[index] - view.position[:, None, None]).square().sum(-1).amin(-1)
    if len(drive.route_place):
        apart = torch.arange(len(route), device=route.device) - drive.route_place[tick, None]
        distance = distance.sqrt() + (apart.abs() - SAME_PASS).clamp(min=0)
    start = distance.masked_fill(~usable, torch.inf).argmin(-1, keepdim=True)
    place = start + torch.arange(min(layout.ROUTE_SLOTS, len(route)), device=route.device)
    inside, place = place < len(route), place.clamp(max=len(route) - 1)
    return index[place], (inside & usable.gather(-1, place)).cummin(-1).values
