import subprocess
import sys

import pytest
import torch

from diffusion_planner.cli.main import main
from diffusion_planner.core.errors import InputError
from diffusion_planner.training import gradient as gradients
from diffusion_planner.training.launch import launch_ranks
from diffusion_planner.training.options import TrainOptions
from tests.training.runs import flags, latest, same_weights, settings, table, write_list
from tests.training.test_resume import PACKAGE

ONE_STEP = {"max_steps": 1, "max_grad_norm": 1e9}


def gradient(folder):
    """After one unclipped step, Adam's first moment is a tenth of the gradient."""
    state = latest(folder)["optimizer"]["state"]
    return torch.cat([each["exp_avg"].flatten() for each in state.values()]) * 10


@pytest.fixture(scope="module")
def alone(lists, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert main(["train", *flags(lists, save_dir=folder, **ONE_STEP)]) == 0
    return folder


def assert_same_gradient(folder, alone):
    assert (gradient(folder) - gradient(alone)).norm() < 1e-4 * gradient(alone).norm()
    for column in ("train_loss", "valid_ade"):
        expected = float(table(alone)[0][column])
        assert float(table(folder)[0][column]) == pytest.approx(expected, rel=1e-2)


def test_two_ranks_under_torchrun_give_one_ranks_gradient(lists, alone, tmp_path):
    """The batch of seven does not divide evenly."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2"]
    torchrun += ["--standalone", "--local_addr", "127.0.0.1", "train_predictor.py"]
    arguments = flags(lists, save_dir=tmp_path, **ONE_STEP)
    done = subprocess.run([*torchrun, *arguments], cwd=PACKAGE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("on 2 x cpu") == 1
    assert_same_gradient(tmp_path, alone)


def test_cutting_a_batch_into_chunks_keeps_its_gradient(lists, alone, tmp_path, monkeypatch):
    monkeypatch.setattr(gradients, "CPU_CHUNK", 3)
    assert main(["train", *flags(lists, save_dir=tmp_path, **ONE_STEP)]) == 0
    assert_same_gradient(tmp_path, alone)


def test_three_ranks_resume_exactly_and_stop_together(lists, tmp_path):
    """With two ranks the order of a sum cannot matter. Two of these have nothing to validate."""
    write_list(tmp_path / "one.json", [50])
    usual = settings(lists, valid_set_list=tmp_path / "one.json", train_epochs=2, save_utd=1)
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    launch_ranks(TrainOptions.from_flat(usual | {"save_dir": whole}), 3)
    resumed.mkdir()
    (resumed / "epoch0002").touch()  # so the first rank's last save fails, after latest.pth
    changes = {"save_dir": resumed, "resume_model_path": whole / "epoch0001/best_model.pth"}
    with pytest.raises(FileExistsError):
        launch_ranks(TrainOptions.from_flat(usual | changes), 3)
    assert latest(resumed)["epoch"] == 2
    assert same_weights(whole, resumed)


def test_the_launcher_reports_a_bad_scene_once(lists, tmp_path, capfd):
    write_list(tmp_path / "bad.json", [50])[0].write_bytes(b"")
    options = TrainOptions.from_flat(settings(lists, valid_set_list=tmp_path / "bad.json"))
    with pytest.raises(InputError, match=r"bad_50\.npz"):
        launch_ranks(options, 2)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_gpus_repeat_and_resume_exactly(lists, tmp_path, cuda_graph):
    def train(name, **changes):
        usual = {"device": "cuda", "batch_size": 16, "train_epochs": 4, "save_utd": 2}
        usual |= {"closed_loop_rollouts": 3, "cuda_graph": cuda_graph}
        assert main(["train", *flags(lists, save_dir=tmp_path / name, **usual | changes)]) == 0
        return tmp_path / name

    first = train("first")
    source = first / "epoch0002/best_model.pth"
    assert same_weights(first, train("again"))
    resumed = train("resumed", resume_model_path=source)
    assert same_weights(first, resumed)
