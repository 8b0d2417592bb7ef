"""Frames to a VP9 WebM file."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from diffusion_planner.core.errors import InputError
from diffusion_planner.core.files import atomic
from diffusion_planner.scene.layout import DT

Pixels = NDArray[np.uint8]  # (height, width, 4) RGBA

_MARK = "diffusion-planner video"
_HEADER_BYTES = 1024
_QUICK_AND_SHARP = {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0", "g": "50"}


def write_video(path: Path, frames: Iterable[Pixels]) -> None:
    """Write one or more frames, a tick apart, whose height and width are even."""
    import av  # here, so that machines that write no video need not have it

    frames = iter(frames)
    first = next(frames)
    with atomic(path) as partial, partial.open("wb") as file, av.open(file, "w", "webm") as video:
        video.metadata["title"] = _MARK
        stream = video.add_stream("libvpx-vp9", round(1 / DT), _QUICK_AND_SHARP)
        stream.height, stream.width = first.shape[:2]
        stream.pix_fmt = "yuv420p"
        for pixels in itertools.chain([first], frames):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")))
        video.mux(stream.encode())


def refuse_to_overwrite(path: Path) -> None:
    """Raise an `InputError` if there is a file that `write_video` did not write."""
    if path.exists():
        with path.open("rb") as file:
            if _MARK.encode() not in file.read(_HEADER_BYTES):
                raise InputError(f"{path}: is not one of our videos; choose another --out")
