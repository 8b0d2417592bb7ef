import importlib.util
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "bootstrap.py"
pytestmark = pytest.mark.skipif(os.name != "posix", reason="the stand-in for uv is a shell script")


@pytest.fixture
def run(tmp_path):
    """Run a copy of the script against a uv that prints its arguments."""
    shutil.copy(SCRIPT, tmp_path)
    uv = tmp_path / "uv"
    uv.write_text('#!/bin/sh\nIFS="|"; echo "$*"\n[ "$1" = venv ] && exit "$VENV_STATUS"\nexit 7\n')
    uv.chmod(0o755)

    def run(**variables):
        return subprocess.run(
            [sys.executable, tmp_path / "bootstrap.py", "pytest", "-k", "a b"],
            env={"PATH": str(tmp_path), "VENV_STATUS": "0", **variables},
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.parametrize("status", ["0", "2"])
def test_it_asks_for_a_python_with_lanelet2_then_passes_everything_on(run, tmp_path, status):
    result = run(VENV_STATUS=status)
    create, command = result.stdout.splitlines()
    python = sys.executable if sys.version_info < (3, 13) else ">=3.11,<3.13"
    assert f"--python|{python}|" in create
    assert command == f"run|--project|{tmp_path}|pytest|-k|a b" and result.returncode == 7
    assert ("not read Lanelet2 maps" in result.stderr) == (status != "0")


def test_the_users_own_python_or_environment_stands(run, tmp_path):
    assert run(UV_PYTHON="3.13").stdout.startswith("run|")
    (tmp_path / ".venv").mkdir()
    assert run().stdout.startswith("run|")


def test_a_python_without_pip_or_ensurepip_gets_uv_through_the_zipapp(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("bootstrap", shutil.copy(SCRIPT, tmp_path))
    bootstrap = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(bootstrap)
    monkeypatch.setattr(bootstrap, "find_spec", lambda name: None)
    monkeypatch.setattr(bootstrap, "PIP_ZIPAPP", (tmp_path / "pip.pyz").as_uri())
    with pytest.raises(SystemExit, match="could not install uv"):
        bootstrap.private_uv()

    with zipfile.ZipFile(tmp_path / "pip.pyz", "w") as zipapp:
        zipapp.writestr(
            "__main__.py",
            "import pathlib, sys\n"
            "folder = pathlib.Path(sys.argv[sys.argv.index('--target') + 1], 'bin')\n"
            "folder.mkdir(parents=True)\n"
            "(folder / 'uv').write_text(sys.argv[-1])\n",
        )
    uv = Path(bootstrap.private_uv())
    assert list((tmp_path / ".uv").iterdir()) == [uv] and uv.read_text().startswith("uv>=")
