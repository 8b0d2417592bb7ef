from dataclasses import dataclass

import pytest
import safetensors.numpy
import torch
from torch import Tensor

from diffusion_planner.core.errors import InputError
from diffusion_planner.core.records import Record, load_record, masked, save_record


@dataclass(frozen=True)
class Inner(Record):
    points: Tensor


@dataclass(frozen=True)
class Outer(Record):
    id: Tensor
    inner: Inner


RECORD = Outer(torch.tensor([7, 2**62 + 1]), Inner(torch.tensor([[1.0, 2.0], [3.0, 4.0]]).T))
VALUES = {"id": [7, 2**62 + 1], "inner.points": [[1, 3], [2, 4]]}


def plain(leaves):
    return {name: leaf.tolist() for name, leaf in leaves.items()}


def test_indexing_and_moving_reach_nested_tensors():
    assert plain(RECORD[0].leaves()) == {"id": 7, "inner.points": [1, 3]}
    assert RECORD.to("meta").inner.points.is_meta


def test_masking_follows_leading_axes_and_clears_nan():
    values = torch.tensor([[1.0, 2.0], [torch.nan, 4.0]])
    assert masked(values, torch.tensor([True, False])).tolist() == [[1, 2], [0, 0]]


def test_the_stored_form_is_plain_safetensors_with_steady_bytes(tmp_path):
    for name in "ab":
        save_record(tmp_path / name, RECORD, 1, source="bag")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert plain(safetensors.numpy.load_file(tmp_path / "a")) == VALUES
    record, notes = load_record(tmp_path / "a", Outer, 1)
    assert plain(record.leaves()) == VALUES and notes["source"] == "bag"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot be read"),
        (lambda path: path.write_bytes(b"\x10" + bytes(9)), "cannot be read"),
        (lambda path: safetensors.numpy.save_file({}, path), "not a stored Outer"),
        (lambda path: save_record(path, RECORD.inner, 1), "not a stored Outer"),
        (lambda path: save_record(path, RECORD, 2), "format version 2 is newer"),
    ],
)
def test_other_files_are_refused_by_name(tmp_path, write, message):
    write(tmp_path / "file")
    with pytest.raises(InputError, match=f"file: {message}"):
        load_record(tmp_path / "file", Outer, 1)
