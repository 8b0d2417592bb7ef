"""The traffic lights of a drive, stored as their changes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from diffusion_planner.core.records import Record
from diffusion_planner.scene.layout import Light
from diffusion_planner.world.road_map import MapLanes, Turn

_TICK_BITS = 32


@dataclass(frozen=True)
class Lights(Record):
    """What each light group shows. A group is of unknown state until its first change."""

    group_id: Tensor  # (G,) int64, sorted
    key: Tensor  # (E,) int64, sorted: the group's index, then the tick
    state: Tensor  # (E, 4) uint8 `Light` from that tick on, for a lane of each `Turn`

    @classmethod
    def build(cls, group_id: Tensor, tick: Tensor, state: Tensor) -> Self:
        """Index changes given in any order: (E,) group ids, (E,) ticks and (E, 4) states.

        Of two changes to a group at one tick, the later in the list holds.
        """
        groups, index = group_id.long().unique(return_inverse=True)
        key, order = ((index << _TICK_BITS) + tick).sort(stable=True)
        return cls(groups, key, state[order].to(torch.uint8))

    @classmethod
    def unknown(cls) -> Self:
        """The lights of a drive that recorded none."""
        nothing = torch.zeros(0, dtype=torch.int64)
        return cls.build(nothing, nothing, torch.zeros(0, len(Turn)))

    def since(self, tick: int) -> Self:
        """The same lights, with ticks counted from `tick`."""
        return self.replace(key=self.key - (self.key % (1 << _TICK_BITS)).clamp(max=tick))

    def of(self, lanes: MapLanes, tick: Tensor) -> Tensor:
        """The `Light` of (B, N) lanes at (B,) ticks."""
        light = torch.full_like(lanes.light_id, Light.UNKNOWN)
        if len(self.key):
            group = torch.searchsorted(self.group_id, lanes.light_id)
            group = group.clamp(max=len(self.group_id) - 1)
            key = (group << _TICK_BITS) + tick[:, None]
            change = torch.searchsorted(self.key, key, right=True) - 1
            known = (self.group_id[group] == lanes.light_id) & (change >= 0)
            known &= self.key[change] >> _TICK_BITS == group
            light = torch.where(known, self.state[change, lanes.turn].long(), light)
        return light.masked_fill(~lanes.has_light, Light.NONE)
