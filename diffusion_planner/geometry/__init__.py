"""Poses and oriented boxes, batched over any leading shape."""
