"""What an augmenter hands back."""

from dataclasses import dataclass, field

from torch import Tensor

from diffusion_planner.scene.scene import Ego


@dataclass(frozen=True)
class Proposal:
    """A new ego for each scene of a batch. Every tensor in the tables is (B,).

    The poses of `ego` are in the recording's frame, and the last of its past is the new start.
    Its velocity and acceleration are along the vehicle's own axes.
    """

    ego: Ego
    # Masks by reason; the first that holds counts. An augmenter that names `overlap` vouches for
    # that test, and any other has it done for it.
    rejected: dict[str, Tensor] = field(default_factory=dict)
    # Figures to average over the accepted scenes.
    measures: dict[str, Tensor] = field(default_factory=dict)
    # For each option that is on but needs the right data, the scenes where it found that.
    touched: dict[str, Tensor] = field(default_factory=dict)
