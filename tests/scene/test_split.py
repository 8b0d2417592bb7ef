import json
from pathlib import Path

import pytest

from diffusion_planner.cli.main import main


def recording(folder, time, frames=5):
    return [f"{folder}/{time}_{part:08}_{tick:08}.npz" for part in (0, 1) for tick in range(frames)]


def dataset(count):
    return [scene for n in range(count) for scene in recording(f"/root/day/t{n}", f"t{n}")]


@pytest.fixture
def split(tmp_path):
    def split(scenes, *flags):
        (tmp_path / "all.json").write_text(json.dumps(scenes))
        if main(["split", str(tmp_path / "all.json"), *map(str, flags)]):
            return None
        return [json.loads((tmp_path / f"{name}.json").read_text()) for name in ("train", "valid")]

    return split


@pytest.mark.parametrize(("fraction", "held_out"), [(0.001, 1), (0.1, 2), (0.26, 5), (0.999, 19)])
def test_whole_recordings_are_held_out(split, fraction, held_out):
    scenes = dataset(20)
    train, valid = split(scenes, "--valid_fraction", fraction)
    folders = {Path(scene).parent for scene in valid}
    assert len(folders) == held_out
    assert valid == [scene for scene in scenes if Path(scene).parent in folders]
    assert train == [scene for scene in scenes if Path(scene).parent not in folders]


def test_the_fraction_counts_scenes(split):
    scenes = dataset(10) + recording("/root/day/long", "long", 450)
    for seed in range(5):
        assert split(scenes, "--seed", seed)[1] == dataset(10)


def test_the_seed_decides_and_the_order_of_the_list_does_not(split):
    scenes = dataset(30)
    valid = split(scenes)[1]
    assert split(scenes[::-1])[1] == valid[::-1]
    assert split(scenes, "--seed", 1)[1] != valid


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (recording("/flat", "09-00-00"), recording("/flat", "10-00-00")),
        (recording("/flat", "car_20240101"), recording("/flat", "car_20240102")),
        (recording("/root/monday/noon", "noon"), recording("/root/friday/noon", "noon")),
        (["/sim/a/1.npz", "/sim/a/2.npz"], ["/sim/b/1.npz", "/sim/b/2.npz"]),
    ],
)
def test_two_recordings_are_told_apart(split, first, second):
    assert split(first + second) in ([first, second], [second, first])


@pytest.mark.parametrize(
    "more",
    [
        [],
        recording("/converted_again/day/t0", "t0"),
        recording("/flat_copy", "t0"),
        ["/edits/t0_00000000_00000003_shifted.npz"],
        ["/root/day/t0/../t0/extra.npz"],
    ],
)
def test_one_recording_is_an_error_however_it_is_spread(split, more, capsys, tmp_path):
    assert split(dataset(1) + more) is None
    assert "all.json: every scene is from one recording (t0)" in capsys.readouterr().err
    assert not (tmp_path / "train.json").exists()


def test_a_list_is_never_replaced_by_its_own_part(tmp_path, capsys):
    path = tmp_path / "train.json"
    path.write_text(json.dumps(dataset(3)))
    assert main(["split", str(path)]) == 1 and "--out" in capsys.readouterr().err
    assert main(["split", str(path), "--out", str(tmp_path / "new")]) == 0
    assert json.loads(path.read_text()) == dataset(3)
    assert len(json.loads((tmp_path / "new/train.json").read_text())) == 20


def test_an_earlier_split_is_kept(split, tmp_path):
    earlier = split(dataset(30))
    split(dataset(30), "--seed", 1)
    assert json.loads((tmp_path / "valid.old1.json").read_text()) == earlier[1]
