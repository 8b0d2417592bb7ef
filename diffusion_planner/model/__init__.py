"""The diffusion transformer, its sampler and its checkpoints."""
