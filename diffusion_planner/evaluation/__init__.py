"""Planners, and how far their plans lie from the recordings."""
