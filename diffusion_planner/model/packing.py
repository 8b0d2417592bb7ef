"""Real elements as the rows of one matrix, so that no layer computes on padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from diffusion_planner.core.records import Record


@dataclass(frozen=True)
class Packing(Record):
    """Where T rows stand in a batch of B scenes.

    Only attention needs to know. It sees the rows spread over S places a scene, where S is the
    number that the fullest scene has.
    """

    scene: Tensor  # (T,) the scene of each row
    place: Tensor  # (T,) its place among that scene's rows
    mask: Tensor  # (B, S) the places that hold a row

    @classmethod
    def of(cls, groups: Sequence[Tensor]) -> Self:
        """For rows taken from one (B, N) mask after another, each in the order of `nonzero`."""
        filled = torch.zeros(len(groups[0]), 1, dtype=torch.int64, device=groups[0].device)
        scenes, places = [], []
        for valid in groups:
            scene, slot = valid.nonzero(as_tuple=True)
            scenes.append(scene)
            places.append((filled + valid.cumsum(-1) - 1)[scene, slot])
            filled = filled + valid.sum(-1, keepdim=True)
        mask = torch.arange(int(filled.max()), device=filled.device) < filled
        return cls(torch.cat(scenes), torch.cat(places), mask)

    def spread(self, rows: Tensor) -> Tensor:
        """(T, D) rows as (B, S, D), with zeros in the empty places."""
        padded = rows.new_zeros(self.mask.numel(), rows.shape[-1])
        return padded.index_copy_(0, self._index(), rows).unflatten(0, self.mask.shape)

    def collect(self, padded: Tensor) -> Tensor:
        """The inverse of `spread`."""
        return padded.flatten(0, 1).index_select(0, self._index())

    def per_row(self, values: Tensor) -> Tensor:
        """Repeat (B, ...) values for each row of their scene."""
        return values.index_select(0, self.scene)

    def _index(self) -> Tensor:
        return self.scene * self.mask.shape[1] + self.place
