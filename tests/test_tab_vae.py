"""TAB-VAE and its baselines: their laws, and their job."""

import math
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, assert_same_outcome, checkpoint, child_environment
from houses import house, resume, run, task_of, write_job
from ranks import launch

from deformer import companions, recipes
from deformer.companions.energy.correlation import Discriminator, batch_total_correlation
from deformer.companions.energy.gaussians import Gaussian
from deformer.companions.energy.job import EnergyJob
from deformer.companions.energy.metrics import scores, true_states
from deformer.companions.energy.settings import Appliance
from deformer.companions.energy.windows import read_curves
from deformer.errors import DeformerError
from deformer.training.optimizers import Optimizer

NETWORKS = [{"network": name} for name in ("tab_vae", "vae", "dae", "seq2seq", "seq2point")]
NETWORKS.append({"tc_estimator": "discriminator"})


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def correlated(samples, correlation):
    """Posteriors of scale 0.5 whose mixture is a standard Gaussian with this correlation."""
    covariance = torch.tensor([[0.75, correlation], [correlation, 0.75]])
    mean = (torch.randn(samples, 2) @ torch.linalg.cholesky(covariance).T)[..., None]
    return Gaussian(mean, torch.full_like(mean, math.log(0.5)))


@pytest.mark.parametrize("correlation", [0.0, 0.7])
def test_both_estimators_find_the_total_correlation_of_gaussians(job, correlation):
    exact, posteriors = -math.log(1 - correlation**2) / 2, correlated(1500, correlation)
    assert batch_total_correlation(posteriors.sample(), posteriors).item() == pytest.approx(exact, abs=0.05)

    discriminator = Discriminator(2, (32,))
    settings = EnergyJob.check({"train": {"dataset": "redd", "weight_decay": 0}}).train
    optimizer = Optimizer(list(discriminator.parameters()), [], settings)
    for step in range(200):
        discriminator.loss(correlated(512, correlation).sample()).backward()
        optimizer.step(0.03 * (1 - step / 200))
    estimate = discriminator.total_correlation(correlated(8000, correlation).sample())
    assert estimate.item() == pytest.approx(exact, abs=0.05)


def test_each_side_of_the_discriminators_game_gets_only_its_own_gradient():
    discriminator, z = Discriminator(4, (8,)), torch.randn(6, 2, 2, requires_grad=True)
    discriminator.total_correlation(z).backward()
    assert z.grad.any() and all(weight.grad is None for weight in discriminator.parameters())
    z.grad = None
    discriminator.loss(z).backward()
    assert z.grad is None and all(weight.grad is not None for weight in discriminator.parameters())


def test_gaussians_agree_with_torch():
    ours = [Gaussian(*torch.randn(2, 5)) for _ in range(2)]
    theirs = [torch.distributions.Normal(each.mean, each.log_scale.exp()) for each in ours]
    torch.testing.assert_close(ours[0].kl(ours[1]), torch.distributions.kl_divergence(*theirs))
    torch.testing.assert_close(ours[0].log_prob(ours[1].mean), theirs[0].log_prob(ours[1].mean))


@pytest.mark.parametrize("model", NETWORKS, ids=str)
def test_every_weight_gets_a_gradient_and_every_reading_a_prediction(job, model):
    task = task_of(job, model)
    task.loss(torch.arange(4))[0].backward()
    assert [name for name, weight in task.model.named_parameters() if not weight.grad.any()] == []

    mains = np.array([*range(100, 140), np.nan, 300, np.nan, np.nan, *range(200, 210)], np.float32)
    curves = read_curves(task.model, mains).log_watts
    assert (curves.isnan().numpy() == np.isnan(mains)[:, None]).all()
    mains[:42] += 1000  # No window reads across a gap.
    torch.testing.assert_close(read_curves(task.model, mains).log_watts[44:], curves[44:])


@pytest.mark.parametrize("key", ["tc_weight", "kl_weight", "mask_share", "remix", "beta_end"])
def test_each_key_of_the_loss_changes_the_gradient(job, key):
    def gradient(value):
        task = task_of(job, **{key: value})
        torch.manual_seed(0)
        task.loss(torch.arange(4))[0].backward()
        return task.model.levels[0].merge.weight.grad

    assert not gradient(0).allclose(gradient(0.9))


def test_a_masked_row_reaches_no_curve(job):
    model, keep = task_of(job).model, torch.tensor([[1.0, 0.0, 0.0]])
    latents = [posterior.mean for posterior in model.encode(300 * torch.rand(1, 32))]
    changed = [z + (1 - keep[..., None]) for z in latents]
    assert model.decode(changed, keep)[0].on_logit.equal(model.decode(latents, keep)[0].on_logit)
    assert not model.decode(changed)[0].on_logit.equal(model.decode(latents)[0].on_logit)


def test_it_learns_the_appliances_and_one_row_gives_its_own(job):
    test = run(job, {"width": 16}, max_steps=150, batch_size=16, learning_rate=0.02, remix=0, mask_share=0.5)[
        "test"
    ]
    for name in ("fridge", "kettle"):
        assert test[f"{name}_f1"] > 0.9 and test[f"{name}_mae"] < test[f"{name}_zero_mae"] / 3
        assert test[f"{name}_alone_share"] > 0.95 and test[f"{name}_alone_f1"] > 0.9


def test_a_remix_adds_up_and_an_appliance_without_a_meter_stays_unknown(job):
    write_job(job)
    house(seed=3).drop(columns="kettle").to_csv(job.parent / "houses" / "house3.csv", index=False)
    task = task_of(job, remix=1)
    mains, watts = task.remix(torch.tensor([100, 700]).repeat(20))
    torch.testing.assert_close(watts[::2].sum(2), mains[::2])
    assert watts[::2].min() >= 0
    assert watts[1::2, :, 1].isnan().all() and not watts[1::2, :, 0].isnan().any()


def test_beta_end_ends_a_linear_schedule_of_noise(job):
    shares = task_of(job, beta_end=0.01).remix.noise_shares
    assert shares[0] == 0 and shares[-1].item() == pytest.approx(1 - math.exp(-5), abs=1e-3)


def test_true_states_bridge_pauses_and_then_drop_short_runs():
    appliance = Appliance(cutoff=400, threshold=50, min_on=24, min_off=12)
    watts = np.array([0, 60, 0, 0, 60, 0, 0, 0, 60, 60, 60, 0, np.nan, 60, 60, 60, 50, 0])
    assert true_states(watts, appliance, 6).nonzero()[0].tolist() == [1, 2, 3, 4, 13, 14, 15, 16]


def test_scores_worked_by_hand():
    truth, predicted = np.array([100, 500, 4, 20, np.nan, 60]), np.array([80, 450, 60, 49, 300, 10])
    # The truth becomes 100, 400, 0, 20, 60, and the prediction 80, 400, 60, 0, 0.
    expected = {"f1": 4 / 6, "mae": 160 / 5, "mse": 8000 / 5, "accuracy": 3 / 5, "mre": 3.2 / 5}
    expected |= {"zero_mae": 580 / 5, "zero_mse": 174_000 / 5}
    assert scores(truth, predicted, Appliance(cutoff=400, threshold=50), 6) == pytest.approx(expected)


def test_resuming_is_exact(job, tmp_path):
    keys = {
        "model": {"tc_estimator": "discriminator", "dropout": 0.1},
        "schedule": "plateau",
        "epoch_steps": 2,
    }
    run(job, **keys, max_steps=2)
    run(job, **keys, max_steps=4)
    run(tmp_path / "whole", **keys, max_steps=4)
    assert_same_outcome(job, tmp_path / "whole")
    with pytest.raises(DeformerError, match=r"train\.input_dim was 7 when this job began and is now 3"):
        run(job, **keys, input_dim=3)
    with pytest.raises(DeformerError, match=r"train\.appliances was"):
        run(job, **keys, appliances=["kettle", "fridge"])


def script():
    runpy.run_path(str(ROOT / "train_tab_vae.py"), run_name="__main__")


def script_without_pictures():
    EnergyJob.report = lambda *_: None
    script()


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_two_processes_compute_the_gradients_of_one(job, tmp_path):
    keys = {"learning_rate": 1e-7, "tc_weight": 0, "beta_end": 0.001, "optimizer": "adam"}
    run(tmp_path / "one", **keys)
    assert launch(2, write_job(job, **keys), script_without_pictures).codes == [0, 0]
    torch.testing.assert_close(
        *(checkpoint(each)["optimizer"] for each in (job, tmp_path / "one")), rtol=1e-3, atol=1e-5
    )


def test_the_script_prints_its_scores_and_draws_them(job, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_tab_vae.py", write_job(job).name])
    script()
    assert "always 0" in capsys.readouterr().out
    assert {"predictions.png", "masking.png", "learning_curve.png"} < {path.name for path in job.iterdir()}


@pytest.mark.parametrize("name", ["redd", "ukdale", "refit"])
def test_the_recipes_are_jobs(name):
    assert EnergyJob.check(recipes.read(f"tuned/{name}")).train.max_minutes
    assert EnergyJob.check(recipes.read(f"paper/{name}")).train.dataset == name


@pytest.mark.parametrize(
    ("model", "train", "message"),
    [
        ({"window": 30}, {}, "model.window must be a multiple of 4"),
        ({}, {"input_dim": 8}, "train.input_dim"),
        ({}, {"appliances": ["oven"]}, "train.appliances.oven.cutoff is missing"),
        ({}, {"appliances": ["fridge", "microwave"]}, "no training house has a meter for microwave"),
        ({}, {"test_houses": 7}, "there is no house 7, only 1, 2"),
        ({}, {"test_houses": [1, 2]}, "no house to train on"),
        ({}, {"columns": {1: {"fridge": "cold"}}}, "house1.csv: train.columns names 'cold'"),
        ({}, {"dataset": "redd"}, "no CSV or NILMTK files at .*redd"),
        ({}, {"step": 1}, "every recording .* was left out"),
    ],
    ids=str,
)
def test_a_faulty_job_gets_one_message(job, model, train, message):
    with pytest.raises(DeformerError, match=message):
        task_of(job, model, **train)


def test_a_job_file_is_checked_without_torch():
    code = "import sys, deformer.cli, deformer.companions.energy.job; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=child_environment()).returncode == 0


def test_a_stored_job_predicts_the_same_and_trains_on(job, capsys):
    stored = ROOT / "tests" / "stored" / "4" / "tab_vae"
    mains = pd.read_csv(stored / "house1.csv").mains.to_numpy(np.float32)
    curves = torch.cat(read_curves(companions.load(stored).model, mains), 1)
    assert curves[::20].numpy() == pytest.approx(np.loadtxt(stored / "expected.txt"), abs=1e-3)

    shutil.copytree(stored, job, dirs_exist_ok=True)
    (file := job / "tab_vae.yaml").write_text(file.read_text().replace("max_steps: 2", "max_steps: 3"))
    assert resume(job)["steps"] == 3
    assert "Resuming at step 2" in capsys.readouterr().out
