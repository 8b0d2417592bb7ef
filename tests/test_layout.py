import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import diffusion_planner
from diffusion_planner.cli.main import COMMANDS


def test_no_module_shadows_another_when_a_launcher_runs_from_inside_the_package():
    folder = Path(diffusion_planner.__file__).parent
    names = {path.stem for path in folder.iterdir() if path.is_dir() or path.suffix == ".py"}
    taken = {*sys.stdlib_module_names, *packages_distributions()}
    assert "scene" in names and "torch" in taken
    assert not {name for name in names & taken if not name.startswith("__")}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_needs_neither_torch_nor_numpy(command):
    line = [sys.executable, "-X", "importtime", "-m", "diffusion_planner", *command.split()]
    result = subprocess.run([*line, "--help"], capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert result.stdout.startswith(f"usage: diffusion-planner {command}")
    assert "argparse" in imported and not imported & {"torch", "numpy"}
