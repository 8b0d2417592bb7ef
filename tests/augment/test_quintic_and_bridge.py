import numpy as np
import pytest
import torch
from numpy.polynomial import Polynomial
from numpy.testing import assert_allclose

from benchmarks.augment_audit import motion
from tests.augment.samples import TIME, WHEELBASE, car, copies, new_paths, road, run


def fills(values, limit):
    """Uniform within ± the limit."""
    share = np.asarray(values) / limit
    return (
        abs(share).max() <= 1.0001
        and abs(np.quantile(share, [0.1, 0.5, 0.9]) - (-0.8, 0, 0.8)).max() < 0.15
    )


def test_quintic_offsets_fill_their_ranges_and_the_history_moves_rigidly():
    batch = copies(road(), 512)
    result = run(batch, "quintic", ego_past_noise_std=0)
    ego = result.scene.ego
    assert result.accepted.all() and not result.start[:, 0].any()
    assert fills(result.start[:, 1], 0.75) and fills(result.start[:, 2], 0.2)
    assert fills(ego.velocity[:, 0] - 8, 1) and fills(ego.velocity[:, 1], 0.5)
    assert fills(ego.acceleration[:, 0], 0.2) and fills(ego.acceleration[:, 1], 0.1)
    assert_allclose(ego.past, batch.ego.past, atol=1e-4)
    assert ego.future[:, 0, 2].abs().max() < 0.02


@pytest.mark.parametrize("steps", [10, 20, 80])
def test_the_quintic_leaves_the_new_state_and_joins_the_recording(steps):
    batch = copies(road(acceleration=0.4, borders=()), 16)
    result = run(batch, "quintic", num_refine=steps, ego_past_noise_std=0)
    assert result.accepted.all()
    paths, ego = new_paths(result)[:, 31:], result.scene.ego
    assert_allclose(paths[:, steps - 1 :], batch.ego.future[:, steps - 1 :], atol=1e-4)
    assert abs(paths[:, steps // 2, 1]).max() > 0.1
    for index in range(16):
        for axis in (0, 1):
            values = np.r_[0, ego.future[index, :steps, axis]]
            fit = Polynomial.fit(TIME[30 : 31 + steps], values, 5)
            assert_allclose(fit(TIME[30 : 31 + steps]), values, atol=1e-4)
            assert fit.deriv()(0) == pytest.approx(float(ego.velocity[index, axis]), abs=2e-3)
            assert fit.deriv(2)(0) == pytest.approx(float(ego.acceleration[index, axis]), abs=0.02)


def test_quintic_names_what_is_wrong_with_a_start():
    result = run(copies(road(borders=(1.2,), cars=[car(0, -2.1, 8)]), 256), "quintic")
    free = run(copies(road(borders=()), 256), "quintic").start.numpy()
    corners = free[:, 1:2] + np.sin(free[:, 2:]) * (-0.795, 3.545)
    crosses = corners.max(-1) + 0.85 * np.cos(free[:, 2]) > 1.2
    assert np.array_equal(result.rejected["start_off_road"], crosses)
    assert all(result.rejected[reason].any() for reason in ("start_overlap", "off_road", "overlap"))


def test_a_bridge_is_as_short_as_its_jerk_allows():
    result = run(copies(road(5), 512), "bridge")
    paths, accepted = new_paths(result), result.accepted.numpy()
    assert accepted.mean() > 0.9
    assert fills(result.start[accepted, 1], 0.75)
    assert result.start[:, 2].abs().max() == pytest.approx(np.radians(10), abs=0.005)
    left, rejoins = (result.measures[name].numpy() for name in ("history_s", "merge_s"))
    assert left[accepted].min() == 1.0 and rejoins[accepted].min() == 1.5
    assert abs(paths[..., 1][(-left[:, None] >= TIME) | (rejoins[:, None] <= TIME)]).max() < 1e-4

    offset, rate = result.start[:, 1].numpy(), 5 * result.start[:, 2].tan().numpy()

    def peak_jerk(seconds):
        ends = [60 * offset + factor * rate * seconds for factor in (24, 36)]
        return abs(np.array(ends)).max(0) / abs(seconds) ** 3

    lengthened = accepted & (rejoins > 1.5)
    assert lengthened.mean() > 0.5 and (peak_jerk(rejoins - 0.25)[lengthened] > 5).all()
    assert max(abs(motion(path, WHEELBASE)["jerk"]).max() for path in paths) < 5.005


@pytest.mark.parametrize("name", ["bridge", "frenet"])
def test_headings_and_the_present_state_come_from_the_new_path(name):
    result = run(copies(road(7, 0.025, 0.3), 64), name)
    ego = result.scene.ego[result.accepted]
    path = torch.cat([ego.past, ego.future], 1).double().numpy()
    velocity = np.gradient(path[..., :2] @ (1, 1j), 0.1, axis=1)
    slip = np.angle(velocity * np.exp(-1j * path[..., 2]))[:, 1:-1]
    assert len(path) > 32 and abs(slip).max() < 0.004
    speed, yaw_rate = abs(velocity), (path[:, 31, 2] - path[:, 29, 2]) / 0.2
    assert_allclose(ego.velocity[:, 0], speed[:, 30], atol=0.01)
    assert_allclose(ego.acceleration[:, 0], (speed[:, 31] - speed[:, 29]) / 0.2, atol=0.05)
    assert_allclose(ego.yaw_rate, yaw_rate, atol=1e-4)
    assert_allclose(ego.steering, np.arctan(WHEELBASE * yaw_rate / speed[:, 30]), atol=1e-3)
    assert not ego.velocity[:, 1].any() and not ego.acceleration[:, 1].any()
