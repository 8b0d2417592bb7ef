"""Save roots converted from stories on one straight road, 3.5 m wide with a light at s = 50."""

from diffusion_planner.cli.main import main
from tests.ingest.bag_builder import write_bag


def convert(folder, stories, *flags):
    """Write a bag for each named story, and return the save root that they are converted into."""
    for name, story in stories.items():
        write_bag(folder / "data", story.rows(), time=name)
    words = [folder / "data", "--save_root", folder / "scenes", "--num_workers", 1]
    words += ["--min_frames", 111, "--min_distance", 0, *flags]
    assert main(["convert", *map(str, words)]) == 0
    return folder / "scenes"
