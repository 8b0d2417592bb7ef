"""Transformer parts that work on packed rows, and the boundary between float32 and bf16."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from diffusion_planner.core.draws import Draws
from diffusion_planner.model.packing import Packing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def trunk_precision(device: torch.device) -> torch.autocast:
    """The context in which GPUs run the trunk in bf16."""
    wanted = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted)


def in_float32(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keep a function out of autocast. In bf16 a position of 20 m is good to 6 cm only."""

    @wraps(function)
    def exact(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with torch.autocast("cuda" if torch.is_autocast_enabled("cuda") else "cpu", enabled=False):
            return function(*args, **kwargs)

    return exact


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Two linear layers."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def drop_path(draws: Draws | None, purpose: str, rate: float, packing: Packing) -> Tensor | float:
    """What to scale a residual branch's rows by, so that some training scenes skip it."""
    if draws is None or rate == 0:
        return 1.0
    return packing.per_row((draws.uniform(purpose, 1) >= rate) / (1 - rate))


class Attention(nn.Module):
    """Fused attention of packed rows to the rows of their own scene."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.output = nn.Linear(width, width)

    def remember(self, rows: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        """The keys, values and mask that stand for (T, D) rows; they can be used many times."""
        keys, values = self._split(packing.spread(self.key_value(rows)), 2).chunk(2, 1)
        return keys, values, packing.mask[:, None, None]

    def forward(
        self, rows: Tensor, packing: Packing, memory: tuple[Tensor, ...] | None = None
    ) -> Tensor:
        """Attend to `memory`, by default to the (T, D) rows themselves."""
        keys, values, mask = memory or self.remember(rows, packing)
        queries = self._split(packing.spread(self.query(rows)), 1)
        mixed = scaled_dot_product_attention(queries, keys, values, mask)
        return self.output(packing.collect(mixed.transpose(1, 2).flatten(2)))

    def _split(self, padded: Tensor, parts: int) -> Tensor:
        return padded.unflatten(-1, (parts * self.heads, -1)).transpose(1, 2)
