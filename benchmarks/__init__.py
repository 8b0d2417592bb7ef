"""Each module times one stage beside its baseline and prints one JSON object last."""
