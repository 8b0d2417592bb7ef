"""From Autoware bags and Lanelet2 maps to a diffusion motion planner."""
