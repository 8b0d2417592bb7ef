"""A network with its optimiser and its moving average: all that a step changes."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from diffusion_planner.core.draws import Draws, stream_key
from diffusion_planner.model import checkpoint
from diffusion_planner.model.checkpoint import Checkpoint
from diffusion_planner.model.network import Network
from diffusion_planner.model.normalization import Normalization
from diffusion_planner.scene.scene import Scene
from diffusion_planner.training.losses import Objective
from diffusion_planner.training.options import TrainOptions
from diffusion_planner.training.ranks import Ranks

EMA_DECAY = 0.999
CPU_CHUNK = 64  # scenes at once; a whole default batch of base would take over 10 GB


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

    def __init__(self, options: TrainOptions, normalization: Normalization, ranks: Ranks) -> None:
        self.options, self.ranks, self.steps = options.optimization, ranks, 0
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(stream_key(self.options.seed, "weights"))
            self.network = Network(options.model, normalization).to(ranks.device)
        self.average = copy.deepcopy(self.network) if self.options.use_ema else None
        objective = Objective(self.network, options.loss)
        self.objective = DistributedDataParallel(objective) if ranks.count > 1 else objective
        # DDP regroups the gradients after its first pass, which changes the order of their sums.
        # That pass is thrown away, or a resumed run would round differently from an unbroken one.
        self._regroups = ranks.count > 1
        self.weights = list(self.network.parameters())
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

    def step(self, scene: Scene, batch_size: int, learning_rate: float) -> dict[str, Tensor]:
        """Learn from this rank's share of a global batch; return its share of each mean loss."""
        if self._regroups:
            self.backward(scene, batch_size)
            self._regroups = False
        terms = self.backward(scene, batch_size)
        norm = nn.utils.clip_grad_norm_(self.weights, self.options.max_grad_norm, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        self.steps += 1
        if self.average:
            decay = min(EMA_DECAY, self.steps / (self.steps + 9))  # short runs forget their start
            with torch.no_grad():
                torch._foreach_lerp_([*self.average.parameters()], [*self.weights], 1 - decay)
        return terms | {"gradient_norm": norm / self.ranks.count}

    def draws(self, batch_size: int) -> Draws:
        """The next step's draws, for this rank's share of a global batch."""
        ranks = self.ranks
        places = torch.arange(ranks.index, batch_size, ranks.count, device=ranks.device)
        return Draws(self.options.seed, self.steps, places)

    def backward(self, scene: Scene, batch_size: int) -> dict[str, Tensor]:
        """Leave the gradient of the global batch's mean loss on the weights."""
        self.optimizer.zero_grad()
        draws = self.draws(batch_size)
        places = draws.places
        size = CPU_CHUNK if self.ranks.device.type == "cpu" else len(places)
        totals: dict[str, Tensor] = {}
        for start in range(0, len(places), size):
            chunk = slice(start, start + size)
            more = isinstance(self.objective, DistributedDataParallel) and chunk.stop < len(places)
            with self.objective.no_sync() if more else nullcontext():  # type: ignore[operator]
                terms = self.objective(scene[chunk], replace(draws, places=places[chunk]))
                # DDP averages over the ranks, and the global mean needs their sum.
                (sum(terms.values()) * self.ranks.count / batch_size).backward()
            for name, term in terms.items():
                totals[name] = totals.get(name, 0) + term.detach() / batch_size
        return totals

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
