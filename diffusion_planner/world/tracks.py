"""The other road users of a drive, stored once per observation."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from diffusion_planner.core.records import Record


@dataclass(frozen=True)
class Sightings(Record):
    """R observations of road users."""

    track: Tensor  # (R,) int32 index into `Tracks.uuid`
    kind: Tensor  # (R,) uint8 `AgentKind`
    position: Tensor  # (R, 3) of the box centre
    forward: Tensor  # (R, 3) unit vector along the box
    speed: Tensor  # (R,) never negative
    size: Tensor  # (R, 2) length, width


@dataclass(frozen=True)
class Tracks(Record):
    """Sightings in runs: one track over consecutive ticks fills consecutive rows.

    A history or a future is therefore a range of rows, cut off at the ends of its run.
    """

    uuid: Tensor  # (U, 16) uint8
    rows: Sightings
    first: Tensor  # (R,) int32 first row of each row's run
    last: Tensor  # (R,) int32 last row of each row's run
    by_tick: Tensor  # (T, K) int32 rows present at each tick, then -1

    @classmethod
    def build(cls, uuid: Tensor, sightings: Sightings, tick: Tensor, ticks: int) -> Self:
        """Index sightings made at (R,) ticks, in any order. A track has at most one a tick."""
        key, order = (sightings.track.long() * (ticks + 1) + tick).sort()
        row = torch.arange(len(key))
        run_lengths = torch.unique_consecutive(key - row, return_counts=True)[1]
        run_ends = run_lengths.cumsum(0)

        sorted_tick, tick_rows = tick[order].long().sort(stable=True)
        counts = torch.bincount(sorted_tick, minlength=ticks)
        by_tick = torch.full((ticks, int(counts.max())), -1, dtype=torch.int32)
        by_tick[sorted_tick, row - (counts.cumsum(0) - counts)[sorted_tick]] = tick_rows.int()
        return cls(
            uuid=uuid,
            rows=sightings[order],
            first=(run_ends - run_lengths).int().repeat_interleave(run_lengths),
            last=(run_ends - 1).int().repeat_interleave(run_lengths),
            by_tick=by_tick,
        )

    def nearest(self, tick: Tensor, position: Tensor, count: int) -> Tensor:
        """(B, at most `count`) rows at (B,) ticks, nearest to (B, 3) positions first, then -1."""
        rows = self.by_tick[tick].long()
        distance = (self.rows.position[rows, :2] - position[:, None, :2]).norm(dim=-1)
        order = distance.masked_fill(rows < 0, torch.inf).argsort(dim=-1, stable=True)
        return rows.gather(-1, order[:, :count])
