import numpy as np
import torch
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from diffusion_planner.geometry import poses


def random_poses(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).uniform(-1, 1, (*shape, 3)) * (50, 50, 3.1))


def matrices(values):
    """Homogeneous 3 x 3 matrices."""
    values = values.numpy()
    result = Rotation.from_rotvec(values.reshape(-1, 3) * (0, 0, 1)).as_matrix()
    result[:, :2, 2] = values.reshape(-1, 3)[:, :2]
    return result.reshape(*values.shape, 3)


def test_changes_of_frame_are_matrix_products_and_broadcast():
    values, frames = random_poses(0, 5, 7), random_poses(1, 5, 1)
    inside, outside = poses.poses_in_frame(values, frames), poses.poses_from_frame(values, frames)
    assert_allclose(matrices(inside), np.linalg.inv(matrices(frames)) @ matrices(values), atol=1e-9)
    assert_allclose(matrices(outside), matrices(frames) @ matrices(values), atol=1e-9)
    assert max(inside[..., 2].abs().max(), outside[..., 2].abs().max()) <= np.pi


def test_wrapping_matches_the_complex_argument_and_spares_small_angles():
    angles = torch.linspace(-40, 40, 1001, dtype=torch.float64)
    assert_allclose(poses.wrap_angle(angles), np.angle(np.exp(1j * angles.numpy())), atol=1e-12)
    small = torch.tensor([1e-12, -3.14, 0.1])
    assert torch.equal(poses.wrap_angle(small), small)


def test_wide_poses_hold_cosine_then_sine():
    pose, wide = torch.tensor([1, 2, -5 * np.pi / 6]), torch.tensor([1, 2, -(3**0.5) / 2, -0.5])
    assert_allclose(poses.widen(pose), wide, atol=1e-6)
    assert_allclose(poses.narrow(wide), pose, atol=1e-6)


def test_quaternions_match_scipy():
    rotations = Rotation.random(200, rng=0)
    quaternions = torch.from_numpy(rotations.as_quat())
    assert_allclose(poses.rotation_matrix(quaternions), rotations.as_matrix(), atol=1e-12)
    assert_allclose(poses.forward_axis(quaternions), rotations.apply([1, 0, 0]), atol=1e-12)
    turns = random_poses(2, 50) * torch.tensor([0, 0, 1])
    yawed = Rotation.from_quat(poses.yaw_quaternion(turns[:, 2]).numpy())
    assert_allclose(yawed.as_rotvec(), turns, atol=1e-12)
