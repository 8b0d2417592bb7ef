"""The `diffusion-planner` command: parse, call, print."""
