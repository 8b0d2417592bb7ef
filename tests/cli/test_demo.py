import json

import av
import pytest

from diffusion_planner.cli.main import main


def test_the_demo_runs_the_whole_chain_on_recordings_held_out(tmp_path, capsys):
    pytest.importorskip("lanelet2")
    assert main(["demo", "--out", str(tmp_path), "--minutes", "4.5", "--max_steps", "3"]) == 0
    assert str(tmp_path / "driving.webm") in capsys.readouterr().out.splitlines()[-1]
    with av.open(tmp_path / "driving.webm") as video:
        assert sum(1 for _ in video.decode()) == 301

    def recordings(name):
        return {path.rpartition("/")[0] for path in json.loads((tmp_path / name).read_text())}

    report = json.loads((tmp_path / "report/report.json").read_text())
    seen = recordings("train_split/train.json") | recordings("train_split/valid.json")
    assert report["scenes"] > 50
    assert not recordings(report["valid_set_list"]) & seen
    driven = json.loads((tmp_path / "simulation/report.json").read_text())
    assert driven["options"]["drives"] == report["valid_set_list"]


def test_the_demo_leaves_a_used_folder_alone(tmp_path, capsys):
    (tmp_path / "notes.txt").touch()
    assert main(["demo", "--out", str(tmp_path)]) == 1
    assert "is not empty" in capsys.readouterr().err
