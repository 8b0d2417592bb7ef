"""A generated town, its traffic, and real bags of it."""
