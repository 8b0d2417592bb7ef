import numpy as np
import pytest
import shapely
import torch

from diffusion_planner.geometry.regions import Regions


@pytest.mark.parametrize("sides", [4, 40])
def test_regions_agree_with_shapely(sides):
    rng = np.random.default_rng(sides)
    angles = (np.arange(sides) + rng.uniform(0, 0.9, (30, sides))) * 2 * np.pi / sides
    spokes = np.stack([np.cos(angles), np.sin(angles)], -1) * rng.uniform(1, 9, (30, sides, 1))
    corners = spokes + rng.uniform(-40, 40, (30, 1, 2))
    corners[::2] = corners[::2, ::-1]
    points = rng.uniform(-50, 50, (17000, 2))
    regions = Regions(torch.tensor(corners), reach=2.0)

    outlines, spots = shapely.polygons(corners), shapely.points(points)
    inside = shapely.contains_xy(outlines, points[:, :1], points[:, 1:])
    found = torch.stack(regions.containing(torch.tensor(points)), -1)
    assert found.tolist() == np.argwhere(inside).tolist()
    expected = shapely.distance(shapely.union_all(outlines), spots).clip(max=2)
    np.testing.assert_allclose(regions.distance(torch.tensor(points)), expected, atol=1e-6)


def test_no_polygons_no_points_and_absurd_points():
    points = torch.tensor([[0.5, 0.25], [1e30, -1e30]])
    assert Regions(torch.zeros(0, 4, 2), 2.0).distance(points).tolist() == [2, 2]
    triangle = Regions(torch.tensor([[[0.0, 0], [1, 0], [1, 1]]]), 2.0)
    assert triangle.distance(points).tolist() == [0, 2]
    assert triangle.distance(points[:0]).tolist() == []
