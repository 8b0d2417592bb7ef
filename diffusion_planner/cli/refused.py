"""Flags of tier4/Diffusion-Planner that have no meaning here, each with the reason."""

CONVERT = {"cpp_binary_path": "conversion needs no compiled converter; leave the flag out"}

TRAIN: dict[str, str] = {}
