"""The training loop, as each rank runs it."""

import math
import time
from collections.abc import Callable

import numpy as np
from torch import Tensor
from tqdm import tqdm

from diffusion_planner.augment.statistics import Statistics, Tally
from diffusion_planner.core.errors import InputError
from diffusion_planner.model.capacity import Capacity
from diffusion_planner.model.network import NetworkPlanner
from diffusion_planner.model.normalization import Normalization, load_normalization
from diffusion_planner.model.packing import Census
from diffusion_planner.scene.store import SceneStore
from diffusion_planner.training import resume, validation
from diffusion_planner.training.data import Data, Timetable, load_data
from diffusion_planner.training.journal import Journal
from diffusion_planner.training.learner import Learner, deterministic
from diffusion_planner.training.options import TrainOptions
from diffusion_planner.training.ranks import Ranks, join_ranks
from diffusion_planner.training.run_folder import Row, refuse_taken

_STEPS_BETWEEN_CHECKS = 100  # reading the loss makes a GPU wait


def train(options: TrainOptions) -> None:
    """Be one rank of a run, or the only one."""
    with join_ranks(options.device, options.ddp) as ranks, deterministic():
        try:
            _train(options, ranks)
        except (InputError, OSError):
            if ranks.index == 0:  # every rank meets the same error, and one message is enough
                raise


def _train(options: TrainOptions, ranks: Ranks) -> None:
    if ranks.device.type == "cpu":
        options.speed.forbid("cuda_graph", because="on the CPU")
    source, folder = options.resume_model_path, options.save_dir
    normalization = ranks.leaders_first(lambda: load_normalization(options.normalization_file_path))
    saved = ranks.only(True, lambda: resume.load_fitting(source, options.model)) if source else None
    if folder and not saved:
        ranks.only(ranks.index == 0, lambda: refuse_taken(folder))  # before the wait for packing
    data = ranks.leaders_first(lambda: load_data(options, ranks.device))
    timetable = Timetable(len(data.train), options.optimization)
    if timetable.batch_size < ranks.count:
        raise InputError(f"a batch of {timetable.batch_size} is too small for {ranks.count} ranks")

    learner = new_learner(options, normalization, ranks, data.train, timetable)
    changed = resume.changes(saved, options, normalization, data) if saved else []
    if saved:
        (learner.start_from if changed else learner.restore)(saved)
    resumed = None if changed else saved
    identity = {"recipe": options.recipe(), "data": data.digests()}

    first = ranks.index == 0
    journal = ranks.only(first, lambda: Journal(options, normalization, resumed, changed))

    def note(entry: Callable[..., None], *arguments: object) -> None:
        """The first rank writes. If it cannot, all stop rather than wait for it."""
        ranks.only(first, lambda: entry(journal, *arguments))

    failed = True
    try:
        note(Journal.say, _introduction(options, data, timetable, learner))
        for epoch in range(resumed["epoch"] if resumed else 0, timetable.epochs):
            tally, remarks = Tally(), []
            loss, details = train_epoch(learner, data.train, timetable, epoch, options, tally)
            row = {
                "epoch": epoch + 1,
                "train_loss": loss,
                **_validate(learner, data, options),
                **details,
            }
            if options.augmentation.use_data_augment:
                augmented = Statistics(ranks.totals(tally.totals()))
                row |= {f"augment_{name}": value for name, value in augmented.figures().items()}
                remarks.append(str(augmented))
            note(Journal.record, row, remarks, learner.state() | identity, timetable.epochs)
        note(Journal.conclude)
        failed = False
    finally:
        if journal:
            journal.close(failed)


def new_learner(
    options: TrainOptions,
    normalization: Normalization,
    ranks: Ranks,
    store: SceneStore,
    timetable: Timetable,
) -> Learner:
    """A learner that is as fast on these scenes as its device and the options allow."""
    store.keep_on(ranks.device)
    share = len(ranks.share(np.arange(timetable.batch_size)))
    capacity = Capacity.of(store.counts, share) if options.speed.cuda_graph else None
    return Learner(options, normalization, ranks, capacity)


def train_epoch(
    learner: Learner,
    store: SceneStore,
    timetable: Timetable,
    epoch: int,
    options: TrainOptions,
    tally: Tally,
) -> tuple[float, Row]:
    """The mean loss of one pass over the data, and its other figures."""
    ranks, batches, started = learner.ranks, timetable.batches(epoch), time.perf_counter()
    shares = [ranks.share(batch) for batch in batches]
    slots = learner.capacity.slots if learner.capacity else None
    scenes = store.batches(shares, ranks.device, slots)
    bar = tqdm(shares, f"epoch {epoch + 1}", leave=False, disable=True if ranks.index else None)
    sums: dict[str, Tensor] = {}
    for share, scene in zip(bar, scenes, strict=True):
        census = Census.of_counts({name: count[share] for name, count in store.counts.items()})
        rate = options.peak_learning_rate * timetable.rate_factor(learner.steps)
        done = learner.step(scene, census, timetable.batch_size, rate)
        if done.augmented:
            tally.add(done.augmented)
        for name, value in done.terms.items():
            sums[name] = sums.get(name, 0) + value
        if learner.steps % _STEPS_BETWEEN_CHECKS == 0:
            _finite_totals(sums, learner)

    means = {name: total / len(batches) for name, total in _finite_totals(sums, learner).items()}
    details: Row = {
        "step": learner.steps,
        "learning_rate": rate,
        "gradient_norm": means.pop("gradient_norm"),
        "scenes_per_s": batches.size / (time.perf_counter() - started),
    }
    return sum(means.values()), {f"train_loss_{name}": means[name] for name in means} | details


def _finite_totals(sums: dict[str, Tensor], learner: Learner) -> dict[str, float]:
    """The sums of all ranks, once they are known to be numbers."""
    totals = learner.ranks.totals({name: float(value) for name, value in sums.items()})
    if not all(map(math.isfinite, totals.values())):
        raise _diverged("loss", learner)
    return totals


def _validate(learner: Learner, data: Data, options: TrainOptions) -> Row:
    ranks, planner = learner.ranks, NetworkPlanner(learner.average or learner.network)
    row = validation.open_loop(planner, data.valid, ranks)
    if not all(math.isfinite(value or 0) for value in row.values()):
        raise _diverged("validation error", learner)
    if data.course:
        interval = options.closed_loop.closed_loop_replan_interval
        row |= validation.closed_loop(planner, data.course, interval, ranks)
    return row


def _diverged(what: str, learner: Learner) -> InputError:
    return InputError(
        f"the {what} is no longer finite at step {learner.steps}, so the run stops. Any checkpoint "
        "in its folder is from before that. Try a lower --learning_rate"
    )


def _introduction(options: TrainOptions, data: Data, timetable: Timetable, learner: Learner) -> str:
    weights, ranks = sum(weight.numel() for weight in learner.weights), learner.ranks
    rollouts = f" and {len(data.course.scored.tick)} rollouts" if data.course else ""
    return (
        f"Training on {data.train}; validating on {data.valid}{rollouts}.\n"
        f"{options.model.preset}, {weights / 1e6:.1f}M weights, on {ranks.count} x "
        f"{ranks.device.type}: {timetable.steps} steps of {timetable.batch_size} scenes."
        + " The run ends before its warm-up does."
        * (timetable.warm_up_steps > timetable.steps)
    )
