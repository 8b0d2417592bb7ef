"""One rank of `diffusion-planner train`, for a torchrun line of your own."""

import sys
from dataclasses import replace

from diffusion_planner.cli.main import COMMANDS, run

if __name__ == "__main__":
    rank = replace(COMMANDS["train"], function="training.loop:train")
    sys.exit(run(rank, sys.argv[1:], "train_predictor.py"))
