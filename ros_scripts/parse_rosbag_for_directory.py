"""`diffusion-planner convert`, at the path that tier4/Diffusion-Planner's users know."""

import sys

from diffusion_planner.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["convert", *sys.argv[1:]]))
