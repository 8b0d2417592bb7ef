"""A network with its optimiser and its moving average: all that a step changes."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from diffusion_planner.core.draws import Draws, stream_key
from diffusion_planner.model import checkpoint
from diffusion_planner.model.capacity import Capacity
from diffusion_planner.model.checkpoint import Checkpoint
from diffusion_planner.model.network import Network
from diffusion_planner.model.normalization import Normalization
from diffusion_planner.model.packing import Census
from diffusion_planner.scene.scene import Scene
from diffusion_planner.training.gradient import Gradient, Pass
from diffusion_planner.training.options import TrainOptions
from diffusion_planner.training.ranks import Ranks

EMA_DECAY = 0.999


@contextmanager
def deterministic() -> Iterator[None]:
    """Use only kernels that give the same bits on every run."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


class Learner:
    """One rank's copy of the weights and of everything that trains them."""

    def __init__(
        self,
        options: TrainOptions,
        normalization: Normalization,
        ranks: Ranks,
        capacity: Capacity | None = None,
    ) -> None:
        self.options, self.ranks, self.steps = options.optimization, ranks, 0
        self.capacity = capacity
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(stream_key(self.options.seed, "weights"))
            self.network = Network(options.model, normalization).to(ranks.device)
        self.average = copy.deepcopy(self.network) if self.options.use_ema else None
        self.gradient = Gradient(self.network, options, capacity)
        self.weights = self.gradient.weights
        self._averages = list(self.average.parameters()) if self.average else []
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in self.weights if weight.ndim > 1]},
            {"params": [weight for weight in self.weights if weight.ndim == 1], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups,
            betas=(0.9, 0.98),
            weight_decay=self.options.weight_decay,
            fused=True,
        )

    def step(self, scene: Scene, census: Census, batch_size: int, learning_rate: float) -> Pass:
        """Learn from this rank's share of a global batch; return its share of each mean loss."""
        ranks, flat = self.ranks, self.gradient.flat
        places = torch.arange(ranks.index, batch_size, ranks.count, device=ranks.device)
        done = self.gradient(scene, census, Draws.of(self.options.seed, self.steps, places))
        ranks.add_up(flat)
        norm = flat.norm() / batch_size
        flat *= (self.options.max_grad_norm / norm).clamp(max=1) / batch_size
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        self.steps += 1
        if self._averages:
            decay = min(EMA_DECAY, self.steps / (self.steps + 9))  # short runs forget their start
            with torch.no_grad():
                torch._foreach_lerp_([*self._averages], [*self.weights], 1 - decay)
        means = {name: term / batch_size for name, term in done.terms.items()}
        return Pass(means | {"gradient_norm": norm / ranks.count}, done.augmented)

    def state(self) -> Checkpoint:
        """What `restore` needs."""
        progress = {"optimizer": self.optimizer.state_dict(), "schedule": {"step": self.steps}}
        return checkpoint.describe(self.network, self.average) | progress

    def restore(self, saved: Checkpoint) -> None:
        """Go on exactly where a checkpoint left off."""
        self.network.load_state_dict(saved["model"])
        if self.average:
            self.average.load_state_dict(saved["ema_state_dict"])
        self.optimizer.load_state_dict(saved["optimizer"])
        self.steps = saved["schedule"]["step"]

    def start_from(self, saved: Checkpoint) -> None:
        """Take only a checkpoint's weights."""
        for network in filter(None, (self.network, self.average)):
            network.load_state_dict(checkpoint.planning_weights(saved))
