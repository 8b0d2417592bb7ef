"""The scene encoder: one token for each real element, fused by self-attention."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from diffusion_planner.core.draws import Draws
from diffusion_planner.model import features
from diffusion_planner.model.agents import Agents
from diffusion_planner.model.layers import Attention, drop_path, in_float32, mlp
from diffusion_planner.model.options import ModelOptions
from diffusion_planner.model.packing import Census, Packing
from diffusion_planner.model.route import RouteAhead
from diffusion_planner.scene.scene import Scene


@dataclass(frozen=True)
class Encoding:
    """All that the denoiser knows of a batch.

    It fits the Autoware node's 564 x 256: a scene has at most 561 tokens, none all zero, which
    leaves rows for the ego's speed and the cues. The node passes the neighbours' state itself.
    """

    tokens: Tensor  # (T, D): the B egos, then the neighbours, then the map
    packing: Packing
    agents: Agents
    cues: Tensor  # (B, `features.CUES`)


class Encoder(nn.Module):
    """Scenes to their `Encoding`."""

    def __init__(self, options: ModelOptions) -> None:
        super().__init__()
        width, heads, depth, _ = options.trunk
        self.options = options
        self.project = nn.ModuleDict(
            {name: nn.Linear(inputs, 2 * width) for name, inputs in features.WIDTHS.items()}
        )
        self.embed = nn.ModuleDict(
            {name: nn.Sequential(nn.GELU(), nn.Linear(2 * width, width)) for name in self.project}
        )
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, scene: Scene, census: Census, draws: Draws | None = None) -> Encoding:
        """Encode a batch. `draws` switches on the dropouts of training."""
        at = census.find(scene)
        projected, speed, cues = self._project(scene, at, draws)
        agents = Agents.of(speed, scene.neighbors, at["neighbors"], census.crowd)
        packing = Packing.of(len(cues), [owner for owner, _ in at.values()], census.longest)
        embedded = [self.embed[name](rows) for name, rows in projected.items()]
        tokens = packing.by_scene(torch.cat(embedded)).float()
        rate = self.options.encoder_drop_path_rate
        for index, block in enumerate(self.blocks):
            tokens = block(tokens, packing, drop_path(draws, f"encoder {index}", rate, packing))
        return Encoding(packing.by_kind(self.norm(tokens)), packing, agents, cues)

    @in_float32
    def _project(
        self, scene: Scene, at: dict[str, tuple[Tensor, Tensor]], draws: Draws | None
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        speed = features.ego_speed(scene.ego.past)
        ahead = RouteAhead.of(scene.route)
        cues = features.cues(speed, scene.route, ahead)
        history = torch.full_like(speed, self.options.use_ego_history, dtype=torch.bool)
        if draws is not None:
            history &= draws.uniform("ego history") >= self.options.ego_history_dropout_rate

        others, owner = scene.neighbors[at["neighbors"]], at["neighbors"][0]
        spans = ahead.lane_start[at["route"]], ahead.lane_end[at["route"]]
        rows = {
            "ego": features.ego(scene, cues, speed, history, self.options.use_turn_indicators),
            "neighbors": features.neighbors(
                others, ahead.locate(others.past[:, -1], owner), speed[owner]
            ),
            "static_objects": features.static_objects(scene.static_objects[at["static_objects"]]),
            "lanes": features.lanes(scene.lanes[at["lanes"]]),
            "route": features.route(scene.route[at["route"]], *spans),
            "polygons": features.polygons(scene.polygons[at["polygons"]]),
            "lines": features.lines(scene.lines[at["lines"]]),
        }
        return {name: self.project[name](values) for name, values in rows.items()}, speed, cues


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.LayerNorm(width), Attention(width, heads)
        self.mlp_norm, self.mlp = nn.LayerNorm(width), mlp(width, 4 * width, width)

    def forward(self, tokens: Tensor, packing: Packing, keep: Tensor | float) -> Tensor:
        tokens = tokens + keep * self.attention(self.attention_norm(tokens), packing)
        return tokens + keep * self.mlp(self.mlp_norm(tokens))
