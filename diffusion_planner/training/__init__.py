"""The losses, the training loop, its ranks and its run folder."""
