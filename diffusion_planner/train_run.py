"""Train on every visible GPU: the same as `diffusion-planner train`."""

import sys

from diffusion_planner.cli.main import COMMANDS, run

if __name__ == "__main__":
    sys.exit(run(COMMANDS["train"], sys.argv[1:], "train_run.py"))
