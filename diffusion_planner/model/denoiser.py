"""The diffusion transformer: noisy futures of all agents in, clean ones out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from diffusion_planner.core.draws import Draws
from diffusion_planner.model import trajectory
from diffusion_planner.model.agents import Agents
from diffusion_planner.model.encoder import Encoding
from diffusion_planner.model.features import CUES
from diffusion_planner.model.layers import Attention, drop_path, in_float32, mlp
from diffusion_planner.model.normalization import Normalization
from diffusion_planner.model.options import ModelOptions
from diffusion_planner.model.packing import Packing
from diffusion_planner.model.schedule import SCHEDULES
from diffusion_planner.scene.scene import Neighbors

_TIME_WAVES = 8


@dataclass(frozen=True)
class Context:
    """What stays the same from one solver step to the next."""

    encoding: Encoding
    agents: Agents
    memories: list[tuple[Tensor, ...]]  # each layer's keys and values of the scene


class Denoiser(nn.Module):
    """One token for each agent, attending to the other agents and to the scene."""

    def __init__(self, options: ModelOptions, normalization: Normalization) -> None:
        super().__init__()
        width, heads, _, depth = options.trunk
        self.options = options
        self.schedule = SCHEDULES[options.diffusion_model_type]
        self.normalizer = trajectory.Normalizer(normalization)
        self.embed_sample = mlp(trajectory.READINGS, 2 * width, width)
        self.embed_time = nn.Sequential(mlp(2 * _TIME_WAVES, width, width), nn.GELU())
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(depth))
        self.ego_head = _Head(width + CUES + trajectory.READINGS, 512)
        self.neighbor_head = _Head(width, 2 * width)

    def context(self, encoding: Encoding, neighbors: Neighbors) -> Context:
        """Prepare for any number of calls on one batch."""
        blocks = cast(Iterable[_Block], self.blocks)
        memories = [block.to_scene.remember(encoding.tokens, encoding.packing) for block in blocks]
        return Context(encoding, Agents.of(encoding.speed, neighbors), memories)

    def forward(
        self, noisy: Tensor, time: Tensor, context: Context, draws: Draws | None = None
    ) -> Tensor:
        """The clean (A, 80, 3) poses behind an (A, 80, 4) sample at (B,) diffusion times."""
        packing, rate = context.agents.packing, self.options.decoder_drop_path_rate
        tokens, readings, condition = self._embed(noisy, time, context)
        for index, (block, memory) in enumerate(zip(self.blocks, context.memories, strict=True)):
            keep = drop_path(draws, f"decoder {index}", rate, packing)
            tokens = block(tokens, packing, memory, condition, keep)
        return self._decode(tokens, readings, context)

    @in_float32
    def _embed(self, noisy: Tensor, time: Tensor, context: Context) -> tuple[Tensor, ...]:
        agents = context.agents
        alpha, sigma = self.schedule.levels(time)
        readings = self.normalizer.read(
            noisy, agents.packing.per_row(alpha), agents.packing.per_row(sigma), agents
        )
        phase = (alpha / sigma).log()[:, None] * torch.arange(
            1, _TIME_WAVES + 1, device=time.device
        )
        condition = self.embed_time(torch.cat([(phase / 5).sin(), (phase / 5).cos()], -1))
        tokens = context.encoding.tokens[: len(noisy)] + self.embed_sample(readings)
        return tokens, readings, condition

    @in_float32
    def _decode(self, tokens: Tensor, readings: Tensor, context: Context) -> Tensor:
        tokens, egos = _normalized(tokens), context.agents.egos
        ego = self.ego_head(torch.cat([tokens[:egos], context.encoding.cues, readings[:egos]], -1))
        controls = torch.cat([ego, self.neighbor_head(tokens[egos:])])
        to_poses = (
            trajectory.drive if self.options.use_velocity_representation else trajectory.place
        )
        return to_poses(controls, context.agents)


class _Head(nn.Module):
    """Rows to controls. It starts near zero, so an untrained model coasts."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.deep = mlp(inputs, hidden, trajectory.CONTROLS)
        self.direct = nn.Linear(inputs, trajectory.CONTROLS, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        return 0.25 * (self.deep(rows) + self.direct(rows))


class _Block(nn.Module):
    """Three residual branches, whose inputs the diffusion time scales and shifts."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(width, 6 * width)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)
        self.to_agents = Attention(width, heads)
        self.to_scene = Attention(width, heads)
        self.mlp = mlp(width, 4 * width, width)

    def forward(
        self,
        tokens: Tensor,
        packing: Packing,
        memory: tuple[Tensor, ...],
        condition: Tensor,
        keep: Tensor | float,
    ) -> Tensor:
        branches: tuple[Callable[[Tensor], Tensor], ...] = (
            lambda rows: self.to_agents(rows, packing),
            lambda rows: self.to_scene(rows, packing, memory),
            self.mlp,
        )
        for branch, both in zip(branches, self.modulation(condition).chunk(3, -1), strict=True):
            scale, shift = packing.per_row(both).chunk(2, -1)
            tokens = tokens + keep * branch(_normalized(tokens) * (1 + scale) + shift)
        return tokens


def _normalized(tokens: Tensor) -> Tensor:
    return layer_norm(tokens, tokens.shape[-1:])
