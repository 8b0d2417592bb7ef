"""What happened, in the map frame, and the one way to look at it."""
