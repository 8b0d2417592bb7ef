"""Joining tables, and reading many of their rows quickly."""

from collections.abc import Sequence

import torch
from torch import Tensor

from diffusion_planner.core.records import AnyRecord


def joined(records: Sequence[AnyRecord], dim: int = 0) -> AnyRecord:
    """Like records, one after another along an axis."""
    if len(records) == 1:
        return records[0]
    leaves = [record.leaves() for record in records]
    return records[0].from_leaves(
        {name: torch.cat([each[name] for each in leaves], dim) for name in leaves[0]}
    )


def take(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for indices that are not negative; several times faster on a CPU."""
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])


def worth_computing(needed: Tensor) -> tuple[Tensor, Tensor]:
    """Rows and columns that include every true place of a (B, N) mask.

    A CPU gets those alone. Any other device gets all places, since it would have to stop and tell
    the host their number.
    """
    if needed.is_cpu:
        row, column = needed.nonzero(as_tuple=True)
        return row, column
    place = torch.arange(needed.numel(), device=needed.device)
    return place // max(needed.shape[1], 1), place % max(needed.shape[1], 1)


def slots_in_use(valid: Tensor) -> int:
    """A number of slots that holds what is valid, and comes first, in a (B, N) mask.

    It is the least such number on a CPU, and N on a device that the host would have to wait for.
    """
    return int(valid.any(0).sum()) if valid.is_cpu else valid.shape[1]
