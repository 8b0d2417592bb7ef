import numpy as np
import shapely
import torch
from numpy.testing import assert_allclose
from shapely import affinity

from diffusion_planner.geometry.boxes import Boxes, separation


def random_boxes(seed, count=40):
    """The same boxes as ours and as shapely's."""
    rng = np.random.default_rng(seed)
    pose, size = rng.uniform(-4, 4, (count, 3)), rng.uniform(0.3, (8, 3), (count, 2))
    shapes = [
        affinity.translate(affinity.rotate(shapely.box(*-half, *half), turn, (0, 0), True), x, y)
        for (x, y, turn), half in zip(pose, size / 2, strict=True)
    ]
    return Boxes(torch.from_numpy(pose), torch.from_numpy(size)), np.array(shapes)


def test_corners_match_shapely():
    boxes, shapes = random_boxes(0)
    assert shapely.hausdorff_distance(shapely.polygons(boxes.corners()), shapes).max() < 1e-9


def test_separation_is_negative_on_overlap_and_else_at_most_the_distance():
    (a, first), (b, second) = random_boxes(1), random_boxes(2)
    gap = separation(a[:, None], b).numpy()
    distance = shapely.distance(first[:, None], second)
    assert 0.2 < (distance == 0).mean() < 0.8
    assert np.array_equal(gap < 0, distance == 0)
    assert (gap <= distance + 1e-9).all() and (gap >= distance / 2**0.5 - 1e-9)[gap > 0].all()


def test_the_depth_of_an_overlap_is_the_shortest_way_out():
    (a, first), (b, second) = random_boxes(3, 100), random_boxes(4, 100)
    overlapping = np.flatnonzero(shapely.intersects(first, second))
    assert len(overlapping) > 10
    for index in overlapping:
        own, other = (shapely.get_coordinates(shapes[index]) for shapes in (first, second))
        difference = shapely.MultiPoint((own[:, None] - other).reshape(-1, 2)).convex_hull
        depth = difference.exterior.distance(shapely.Point(0, 0))
        assert_allclose(separation(a[index], b[index]), -depth, atol=1e-9)


def test_segments_cross_boxes_where_shapely_says():
    boxes, shapes = random_boxes(5)
    ends = np.random.default_rng(6).uniform(-6, 6, (50, 2, 2))
    segments = Boxes.of_segments(*torch.from_numpy(ends).unbind(1))
    expected = shapely.intersects(shapes[:, None], shapely.linestrings(ends))
    assert np.array_equal(separation(boxes[:, None], segments) < 0, expected)


def test_the_ego_box_is_centred_between_the_axles_and_grows_on_every_side():
    box = Boxes.of_ego(torch.tensor([10, 20, np.pi / 2]), torch.tensor([3.0, 5.0, 2.0]))
    assert_allclose(box.corners(), [[9, 24], [9, 19], [11, 19], [11, 24]], atol=1e-5)
    assert_allclose(box.grown(0.5).corners()[0], [8.5, 24.5], atol=1e-5)
