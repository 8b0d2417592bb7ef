"""The scene store, the losses and the training loop."""
