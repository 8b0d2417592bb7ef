"""Closed-loop speed in the synthetic town: steps of all rollouts together, per second.

A step observes, plans and moves the bicycle. `steps_per_s` is for 256 rollouts of 8 s without a
network: the planner keeps its velocity. The baseline drives the same starts one at a time. With a
GPU, an untrained base network also drives 1,000 recovery rollouts, and replans at every step.
"""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.town import town_scenes
from diffusion_planner.core.devices import choose_device
from diffusion_planner.model.network import Network, NetworkPlanner
from diffusion_planner.model.normalization import load_normalization
from diffusion_planner.model.options import ModelOptions
from diffusion_planner.simulation.engine import roll_out
from diffusion_planner.simulation.planners import Driver, load_driver
from diffusion_planner.simulation.recordings import load_recordings
from diffusion_planner.simulation.rollouts import Recording, Starts
from diffusion_planner.simulation.settings import Driving
from diffusion_planner.simulation.starts import recovery_starts, spread

DEVICE = choose_device("auto")
MINUTES, BATCH, SINGLES, RECOVERIES = 6, 256, 8, 1000


def drive(
    planner: Driver,
    recordings: Sequence[Recording],
    batches: list[Starts],
    agents: str = "replayed",
) -> tuple[int, float]:
    """The steps driven, and the seconds that took, with joining the maps and drives."""
    driving, started = Driving.from_flat({"agents": agents}), time.perf_counter()
    rollouts = (roll_out(planner, recordings, starts, driving, DEVICE) for starts in batches)
    steps = sum(int(each.valid[:, 1:].sum()) for each in rollouts)
    return steps, time.perf_counter() - started


def rate(name: str, recordings: Sequence[Recording], batches: list[Starts], **how: str) -> float:
    """Steps a second, after a few to warm up."""
    planner, first = load_driver(name, DEVICE), batches[0]
    drive(planner, recordings, [first.replace(steps=first.steps.clamp(max=3))], **how)
    steps, elapsed = drive(planner, recordings, batches, **how)
    return steps / elapsed


def with_network(recordings: Sequence[Recording], starts: Starts) -> dict[str, float]:
    """The time for recovery rollouts, and their steps, which are fewer if a plan fails."""
    torch.manual_seed(0)
    network = Network(ModelOptions(preset="base"), load_normalization())
    planner = NetworkPlanner(network.to(DEVICE).eval())
    drive(planner, recordings, [starts.replace(steps=starts.steps.clamp(max=2))])
    steps, elapsed = drive(planner, recordings, [starts])
    return {
        "recovery_rollouts": len(starts.tick),
        "recovery_steps": steps,
        "recovery_rollouts_s": elapsed,
    }


def main() -> None:
    """Print the figures as one JSON object."""
    with TemporaryDirectory() as scratch:
        recordings = load_recordings(town_scenes(Path(scratch), MINUTES))
    usable = recovery_starts(recordings)[0]
    starts = spread(usable, BATCH)
    singles = [spread(starts, SINGLES)[[index]] for index in range(SINGLES)]
    batched = rate("constant_velocity", recordings, [starts])
    single = rate("constant_velocity", recordings, singles)
    figures = {
        "batch": len(starts.tick),
        "steps_per_s": batched,
        "single_steps_per_s": single,
        "batched_over_single": batched / single,
        "rule_based_steps_per_s": rate("rule_based", recordings, [starts]),
        "reactive_steps_per_s": rate("constant_velocity", recordings, [starts], agents="reactive"),
    }
    if DEVICE.type == "cuda":
        repeated = torch.arange(RECOVERIES) % len(usable.tick)
        figures |= with_network(recordings, usable[repeated])
    print(json.dumps({"device": DEVICE.type} | {k: round(v, 1) for k, v in figures.items()}))


if __name__ == "__main__":
    main()
