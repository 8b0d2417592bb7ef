import json
import subprocess
import sys
from pathlib import Path

import pytest

import diffusion_planner
from diffusion_planner.cli.main import main
from diffusion_planner.core.errors import InputError
from diffusion_planner.scene.lists import read_path_list, write_path_list


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [str(root / name) for name in names]


def stored(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    "content",
    [
        ["/b.npz", "/a.npz", "/b.npz"],
        {"seed": 1, "files": ["/b.npz", "/a.npz", "/b.npz"]},
        [{"path": "/b.npz", "score": 1}, {"npz": "/a.npz"}, {"scene_path": "/b.npz"}],
        {"files": [{"npz": "/b.npz"}, "/a.npz", "/b.npz"]},
    ],
)
def test_every_form_keeps_its_order_and_repeats(tmp_path, content):
    (tmp_path / "list.json").write_text(json.dumps(content))
    assert read_path_list(tmp_path / "list.json") == [Path(f"/{name}.npz") for name in "bab"]


def test_relative_entries_start_at_the_list(tmp_path, monkeypatch):
    make(tmp_path, "data/list.json")
    (tmp_path / "data/list.json").write_text('["day/a.npz"]')
    monkeypatch.chdir(tmp_path)
    assert read_path_list(Path("data/list.json")) == [tmp_path / "data/day/a.npz"]


def test_written_paths_are_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_path_list(Path("lists/all.json"), [Path("a.npz")])
    assert stored(tmp_path / "lists/all.json") == [str(tmp_path / "a.npz")]


def test_a_folder_counts_as_a_list(tmp_path):
    scenes = make(tmp_path, "a/1.npz", "b.npz")
    assert list(map(str, read_path_list(tmp_path))) == scenes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "the list is empty"),
        ('{"files": []}', "the list is empty"),
        ("/a.npz\n/b.npz", "not valid JSON"),
        ('{"paths": ["/a.npz"]}', "a path list is an array"),
        ('["/a.npz", 3]', "entry 2 names no .npz file: 3"),
        ('["/a.npz", ""]', "entry 2"),
        ('[{"file": "/a.npz"}]', "entry 1"),
    ],
)
def test_bad_lists_are_named(tmp_path, text, message):
    (tmp_path / "list.json").write_text(text)
    with pytest.raises(InputError, match=f"list.json: {message}"):
        read_path_list(tmp_path / "list.json")


def test_list_sorts_within_each_folder_and_leaves_out_what_is_unfit(tmp_path):
    later, earlier = make(tmp_path, "b/d/1.npz", "b/d/2.npz"), make(tmp_path, "a/1.npz")
    make(tmp_path, "b/d/3.npz", "b/.d.7.partial/1.npz", "b/d/._1.npz", "b/log.txt")
    (tmp_path / "b/d/2.json").write_text('{"is_skipped": false}')
    (tmp_path / "b/d/3.json").write_text('{"is_skipped": true}')
    assert main(["list", *(str(tmp_path / name) for name in ("b", "a", "b/d"))]) == 0
    assert stored(tmp_path / "path_list.json") == later + earlier
    log = (tmp_path / "path_list.log").read_text()
    assert "b: 2 scenes, 1 rejected" in log and "Listed 3 scenes" in log


def test_linked_folders_are_followed_once(tmp_path):
    make(tmp_path, "disk/1.npz", "root/log.txt")
    for name, target in (("a", "disk"), ("b", "disk"), ("loop", "root")):
        (tmp_path / "root" / name).symlink_to(tmp_path / target)
    assert read_path_list(tmp_path / "root") == [tmp_path / "root/a/1.npz"]


@pytest.mark.parametrize(
    ("folder", "message"),
    [("none", "no such folder"), ("empty", "holds no .npz"), ("bad", "reject every scene")],
)
def test_finding_nothing_is_an_error(tmp_path, capsys, folder, message):
    make(tmp_path, "empty/log.txt", "bad/1.npz")
    (tmp_path / "bad/1.json").write_text('{"is_skipped": true}')
    assert main(["list", str(tmp_path / folder)]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "path_list.json").exists()


def test_nothing_of_the_users_is_lost(tmp_path):
    scenes, path = make(tmp_path, "root/1.npz"), tmp_path / "mine.json"
    command = ["list", str(tmp_path / "root"), "--save_path", str(path)]
    path.write_text('{"rate": 1}')
    assert main(command) == 1 and stored(path) == {"rate": 1}

    path.write_text('["/picked.npz"]')
    (tmp_path / "mine.log").write_text("notes\n")
    assert main(command) == main(command) == 0
    assert stored(path) == scenes and (tmp_path / "mine.log").read_text().startswith("notes\n")
    assert [stored(old) for old in tmp_path.glob("mine.old*")] == [["/picked.npz"]]


def test_lists_are_written_beside_a_linked_folder_not_beside_its_target(tmp_path):
    make(tmp_path, "disk/real/a/1.npz", "disk/real/b/1.npz")
    (tmp_path / "scenes").symlink_to(tmp_path / "disk/real")
    assert (
        main(["list", str(tmp_path / "scenes")]) == main(["split", str(tmp_path / "scenes")]) == 0
    )
    assert [len(stored(tmp_path / f"{name}.json")) for name in ("path_list", "valid")] == [2, 1]


def test_the_launcher_lists_the_current_folder(tmp_path):
    scenes = make(tmp_path, "root/1.npz")
    launcher = Path(diffusion_planner.__file__).parent / "util_scripts/create_train_set_path.py"
    subprocess.run([sys.executable, launcher, "."], cwd=tmp_path / "root", check=True)
    assert stored(tmp_path / "path_list.json") == scenes
