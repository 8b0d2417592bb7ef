"""Closed-loop driving: rollouts, their scores, and mining them for failures."""
