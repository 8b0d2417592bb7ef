"""Each module times one stage beside its baseline and prints one JSON object last."""

import os

os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # as the command does before torch loads
