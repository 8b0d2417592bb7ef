import json
from dataclasses import FrozenInstanceError, dataclass
from pathlib import Path
from typing import Literal

import pytest

from diffusion_planner.core.errors import InputError
from diffusion_planner.core.options import Options, option


@dataclass(frozen=True, kw_only=True)
class Tuning(Options):
    rate: float = option(0.5, help="", gt=0, lt=1)
    size: Literal["small", "large"] = option("small", help="")


@dataclass(frozen=True, kw_only=True)
class Job(Options):
    counts: tuple[int, ...] = option((1, 2), help="", ge=1, le=9)
    limit: int | None = option(None, help="", ge=0)
    out: Path = option(Path("runs"), help="")
    tune: bool = option(True, help="")
    tuning: Tuning = option(Tuning(), help="")

    def check(self):
        if not self.tune:
            self.forbid("rate", "counts", "out", because="without --tune")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rate": 0.0}, "--rate must be above 0, not 0.0"),
        ({"rate": 1.0}, "--rate must be below 1, not 1.0"),
        ({"rate": float("nan")}, "--rate must be a finite number"),
        ({"counts": [1, 0]}, "--counts must be at least 1, not 0"),
        ({"counts": [10]}, "--counts must be at most 9, not 10"),
        ({"limit": -1}, "--limit must be at least 0"),
        ({"size": "huge"}, "--size must be one of small, large, not huge"),
        ({"tune": False, "rate": 0.1}, "--rate has no effect without --tune"),
    ],
)
def test_bad_values_name_their_flag(values, message):
    with pytest.raises(InputError, match=message):
        Job.from_flat(values)


def test_inclusive_bounds_and_untouched_defaults_pass():
    assert Job(counts=(1, 9), limit=0).counts == (1, 9)
    assert Job(tune=False).tuning.rate == 0.5


def test_the_flat_form_is_json_with_groups_spread_out():
    flat = Job(tuning=Tuning(rate=0.25)).flat()
    expected = {"counts": [1, 2], "limit": None, "out": "runs", "tune": True}
    assert json.loads(json.dumps(flat)) == expected | {"rate": 0.25, "size": "small"}
    assert [declared.name for declared in Job.declared()] == list(flat)


def test_from_flat_fills_groups_and_defaults():
    job = Job.from_flat({"counts": [3], "size": "large"})
    assert job == Job(counts=(3,), tuning=Tuning(size="large"))
    with pytest.raises(FrozenInstanceError):
        job.tune = False
