"""Random numbers that depend on the seed, the step, the purpose and a scene's place alone.

They are hashed rather than drawn from a generator with state. So a resumed run, another number
of ranks, another device, more padding or a new option moves no draw.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from diffusion_planner.core.records import Record

_LOW_32 = 0xFFFFFFFF
_UNIFORM_BITS = 23


def stream_key(*parts: object) -> int:
    """A 63-bit number that is unrelated for any two different lists of parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def _scramble(bits: Tensor) -> Tensor:
    """A bijective hash of 32-bit values held in int64, computed in place."""
    for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        bits.bitwise_xor_(bits >> shift).mul_(factor).bitwise_and_(_LOW_32)
    return bits.bitwise_xor_(bits >> 15)


@dataclass(frozen=True)
class Draws(Record):
    """The draws of one step. They are tensors, so one compiled step serves every step and seed."""

    key: Tensor  # () int64
    places: Tensor  # (B,) the scenes' positions in the global batch

    @classmethod
    def of(cls, seed: int, step: int, places: Tensor) -> Self:
        """The draws on the device of `places`."""
        return cls(places.new_full((), stream_key(seed, step)), places)

    def uniform(self, purpose: str, *shape: int) -> Tensor:
        """(B, *shape) values in (0, 1). Lengthening `shape[0]` leaves the earlier values alone."""
        key = self.key ^ stream_key(purpose)
        per_scene = _scramble(self.places ^ (key & _LOW_32))
        counter = torch.arange(math.prod(shape), device=self.places.device)
        bits = _scramble(per_scene[:, None] ^ _scramble(counter ^ (key >> 32)))
        values = ((bits >> (32 - _UNIFORM_BITS)).float() + 0.5) / 2**_UNIFORM_BITS
        return values.reshape(len(self.places), *shape)

    def normal(self, purpose: str, *shape: int) -> Tensor:
        """(B, *shape) unit Gaussian values."""
        return math.sqrt(2) * torch.erfinv(2 * self.uniform(purpose, *shape) - 1)
