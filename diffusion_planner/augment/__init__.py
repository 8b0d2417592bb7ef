"""Augmenters: they move the ego's start off the recording, and make a target that rejoins it."""
