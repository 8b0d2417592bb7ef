"""Run a command in the project's environment, first installing whatever is missing.

    python3 bootstrap.py diffusion-planner demo
    python3 bootstrap.py pytest

Needs only Python 3.8 or later. uv comes from PATH, or else is installed into .uv/, and it keeps
the environment in .venv/. With uv at hand, `uv run COMMAND` does the same from then on.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
UV_REQUIREMENT = "uv>=0.9"
PIP_ZIPAPP = "https://bootstrap.pypa.io/pip/pip.pyz"


def main() -> int:
    """Hand the command line to `uv run`, and return its exit status."""
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(__doc__)
        return 0
    uv = shutil.which("uv") or private_uv()
    create_environment(uv)
    command = [uv, "run", "--project", str(ROOT), *sys.argv[1:]]
    if os.name == "posix":
        os.execv(uv, command)  # so that signals reach the command
    return subprocess.call(command)


def private_uv() -> str:
    """The uv in .uv/, installed on first use."""
    uv = ROOT / ".uv" / ("uv.exe" if os.name == "nt" else "uv")
    if uv.exists():
        return str(uv)
    print(f"Installing uv into {uv.parent}", file=sys.stderr)
    try:
        uv.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=uv.parent) as scratch:
            target = Path(scratch, "packages")
            flags = ["--quiet", "--only-binary=:all:", "--no-user", "--target", str(target)]
            install = [*pip_command(Path(scratch)), "install", *flags, UV_REQUIREMENT]
            subprocess.run(install, check=True, stdout=sys.stderr)
            (target / "bin" / uv.name).replace(uv)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: could not install uv ({error}); put uv on PATH, or install pip")
    return str(uv)


def pip_command(scratch: Path) -> "list[str]":
    """A way to run pip that changes nothing outside `scratch`."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if find_spec("ensurepip"):
        subprocess.run([sys.executable, "-m", "venv", str(scratch / "venv")], check=True)
        return [str(scratch / "venv" / ("Scripts" if os.name == "nt" else "bin") / "pip")]
    # Debian and Ubuntu ship Python with neither.
    with urllib.request.urlopen(PIP_ZIPAPP, timeout=60) as response:
        (scratch / "pip.pyz").write_bytes(response.read())
    return [sys.executable, str(scratch / "pip.pyz")]


def create_environment(uv: str) -> None:
    """Prefer a Python that lanelet2 supports, unless the user has chosen or made an environment."""
    environment = ROOT / os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")
    if environment.exists() or os.environ.get("UV_PYTHON"):
        return
    python = sys.executable if sys.version_info[:2] in ((3, 11), (3, 12)) else ">=3.11,<3.13"
    if subprocess.call([uv, "venv", "--quiet", "--python", python, str(environment)], cwd=ROOT):
        print(
            "warning: no Python 3.11 or 3.12 could be had. A later one can train and evaluate, "
            f"but not read Lanelet2 maps. To try again, install one and remove {environment}",
            file=sys.stderr,
        )


if __name__ == "__main__":
    sys.exit(main())
