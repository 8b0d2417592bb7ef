import json
from pathlib import Path

import pytest

from diffusion_planner.core.errors import InputError
from diffusion_planner.core.files import atomic, check_version, read_json, write_json


def test_the_old_file_stands_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with atomic(path) as partial:
        partial.write_text("new")
        assert partial.name.startswith(".") and path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "new"


def test_an_interrupted_write_leaves_nothing_behind(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_folder_appears_whole_and_never_replaces_one_with_content(tmp_path):
    path = tmp_path / "deep/folder"

    def write(name):
        with atomic(path) as partial:
            partial.mkdir()
            (partial / name).touch()

    write("first")
    with pytest.raises(OSError):
        write("second")
    assert sorted(tmp_path.rglob("*")) == [path.parent, path, path / "first"]


def test_json_is_strict_and_takes_paths(tmp_path):
    path = tmp_path / "a.json"
    write_json(path, {"where": Path("柏/a")})
    with pytest.raises(ValueError):
        write_json(path, [float("nan")])
    assert json.loads(path.read_text()) == {"where": "柏/a"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_reads_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "a.json").write_text('[\r\n"柏"]\r\n', encoding=encoding)
    assert read_json(tmp_path / "a.json") == ["柏"]


@pytest.mark.parametrize("content", [None, b"", b"[1,", b'["\xff"]'])
def test_unreadable_json_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.json: (No such file|not valid JSON)"):
        read_json(tmp_path / "a.json")


def test_only_newer_versions_are_refused():
    check_version(Path("a"), 1, 2)
    check_version(Path("a"), 2, 2)
    with pytest.raises(InputError, match="a: format version 3 is newer"):
        check_version(Path("a"), 3, 2)
