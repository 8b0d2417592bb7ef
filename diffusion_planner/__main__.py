"""`python -m diffusion_planner` is the `diffusion-planner` command."""

import sys

from diffusion_planner.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
