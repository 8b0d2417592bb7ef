import pytest

from diffusion_planner.simulation.hits import Inspector, Kind
from diffusion_planner.simulation.mileposts import Mileposts
from diffusion_planner.simulation.road import Road
from tests.simulation.staged import TIME, poses, recording, rollout, street


def circling(radius):
    """At 10 m/s on a circle of 10 m: a lap takes 6.3 s."""
    return lambda t: poses(radius * t.sin(), 10 - radius * t.cos(), t)


def test_a_second_lap_is_not_taken_for_the_first():
    posts = Mileposts(recording(path=circling(10)).drive)
    place, astray = posts.locate(rollout(circling(10.5)(TIME))[0])
    assert (place - posts.metres[30]).tolist() == pytest.approx((10 * TIME).tolist(), abs=1.1)
    assert astray.tolist() == pytest.approx([0.5] * 81, abs=0.01)


def test_running_on_past_the_end_is_not_astray():
    posts = Mileposts(recording(path=lambda t: poses(t.clamp(max=5))).drive)
    assert posts.locate(rollout(poses(10 * TIME, 1.0))[0])[1].max() < 1.01


def test_leaving_the_route_on_a_road_is_a_departure():
    square = recording(street([((-50, y), (200, y)) for y in range(-4, 20, 4)]))
    inspector = Inspector(square, Road(square.road_map), 0.5)
    failure, lesser = inspector.inspect(rollout(poses(10 * TIME, 1.5 * TIME))[0])
    assert (failure.kind, failure.state, lesser) == (Kind.OFF_ROUTE, 54, [])
    assert inspector.inspect(rollout(poses(10 * TIME, 0.9 * TIME))[0]) == (None, [])
