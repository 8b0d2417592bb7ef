"""The ego-frame scene that a planner sees, its npz form, and lists of such files."""
