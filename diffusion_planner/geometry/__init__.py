"""Poses, polylines and oriented boxes, batched over any leading shape."""
