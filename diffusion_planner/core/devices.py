"""Which hardware a command runs on."""

import re

import torch

from diffusion_planner.core.errors import InputError


def choose_device(name: str) -> torch.device:
    """The device that a `--device` flag names: auto, cpu, cuda or cuda:N."""
    gpus = torch.cuda.device_count()
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"--device must be auto, cpu, cuda or cuda:N, not {name}")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise InputError(f"--device {name}: this process sees {gpus} GPUs")
    return device
