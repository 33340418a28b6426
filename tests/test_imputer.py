"""DEformerImputer, on made-up frames."""

import pickle
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import run
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import deformer
from deformer import DEformerImputer
from deformer.errors import DeformerError
from deformer.training.table_task import TableTask

pytestmark = pytest.mark.usefixtures("job")


def made_up(rows=500):
    random = np.random.RandomState(0)
    dog, a = random.rand(rows) < 0.5, random.uniform(0, 10, rows)
    return pd.DataFrame(
        {
            "kg": (np.where(dog, 30, 4) + random.randn(rows)).round(1),
            "pet": pd.Categorical(np.where(dog, "dog", "cat")),
            "a": a,
            "b": 2 * a,
            "visits": pd.array(random.randint(1, 501, rows) * (random.rand(rows) < 0.2), "Int64"),
            "sign": random.choice([-5, 5], rows) + random.randn(rows) / 10,
            "coat": pd.array(random.choice(["short", "bald"], rows, p=[0.98, 0.02]), "string"),
            "born": pd.Timestamp("2020-01-01") + pd.to_timedelta((a * 100).round(), "D"),
            "fee": 7.5,
        }
    ).set_axis(np.arange(rows) * 3 + 7)


def without(frame, *names):
    frame = frame.copy()
    for name in names:
        frame[name] = frame[name].where(np.zeros(len(frame), bool))
    return frame


def with_gaps(frame, share=0.2):
    return frame.mask(np.random.RandomState(1).rand(*frame.shape) < share)


@pytest.fixture(scope="module")
def fitted():
    return DEformerImputer(max_steps=200).fit(with_gaps(made_up(), 0.05))


@parametrize_with_checks([DEformerImputer(max_steps=1)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_fills_follow_the_other_columns(fitted):
    rows = made_up().iloc[:50]
    assert (fitted.transform(without(rows, "pet")).pet == rows.pet).all()
    assert (fitted.transform(without(rows, "b", "born")).b - rows.b).abs().mean() < 0.4
    assert (fitted.transform(without(rows, "a", "born")).a - rows.a).abs().mean() < 0.2
    assert (fitted.transform(without(rows, "born")).born - rows.born).abs().mean() < pd.Timedelta(days=20)


@pytest.mark.parametrize("estimate", ["median", "mean"])
def test_only_gaps_change_and_fills_are_valid(fitted, estimate):
    frame = with_gaps(made_up())
    before = frame.copy()
    filled = pickle.loads(pickle.dumps(fitted)).set_params(estimate=estimate).transform(frame)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)
    assert filled.notna().all(axis=None)
    assert (filled.fee == 7.5).all()
    assert (filled.visits >= 0).all()
    assert (filled.kg == filled.kg.round(1)).all()
    assert (filled.born == filled.born.dt.normalize()).all()
    assert (filled.visits[frame.visits.isna()].median() == 0) == (estimate == "median")


def test_an_unseen_level_stays_and_warns_once(fitted):
    row = without(made_up().iloc[:1], "kg").assign(pet="ferret")
    with pytest.warns(UserWarning, match="pet") as caught:
        filled = fitted.transform(row)
    assert len(caught) == 1
    assert filled.pet.item() == "ferret"
    assert 0 < filled.kg.item() < 40


def test_a_row_ignores_its_batch_and_leaves_the_model_alone(fitted):
    weights = {name: tensor.clone() for name, tensor in fitted.model_.model.state_dict().items()}
    rows = without(with_gaps(made_up().iloc[:100]), "a")
    fills = [fitted.transform(each).a[rows.index[0]] for each in (rows.iloc[:1], rows, rows.iloc[::-1])]
    assert fills == pytest.approx([fills[0]] * 3, abs=1e-4)
    assert all(tensor.equal(weights[name]) for name, tensor in fitted.model_.model.state_dict().items())


def test_a_count_that_is_mostly_zero_is_sampled_as_one(fitted):
    rows = fitted.sample(2000)
    assert (rows.dtypes == made_up().dtypes).all()
    assert rows.visits.min() == 0
    assert (rows.visits == 0).mean() == pytest.approx(0.8, abs=0.05)
    assert ((rows.kg > 17) == (rows.pet == "dog")).mean() > 0.95


def test_samples_keep_what_is_given_and_depend_on_it(fitted):
    rows = fitted.sample(100, given={"a": 3.217, "coat": "bald"})
    assert list(rows.columns) == list(made_up().columns)
    assert len(rows) == 100
    assert (rows.a == 3.217).all()
    assert (rows.coat == "bald").all()
    assert rows.b.median() == pytest.approx(6.434, abs=0.4)


def test_draws_and_intervals_show_two_modes(fitted):
    row = without(made_up().iloc[:1], "sign")
    draws = pd.concat(fitted.draws(row, 200)).sign
    assert min((draws < -4).mean(), (draws > 4).mean()) > 0.25
    assert (draws.abs() < 4).mean() < 0.05
    low, high = fitted.interval(row, 0.9)
    assert low.sign.item() < -4.5
    assert high.sign.item() > 4.5


def test_draws_are_joint(fitted):
    draws = pd.concat(fitted.draws(without(made_up().iloc[:1], "a", "b", "born"), 200))
    assert draws.a.std() > 2
    assert draws.a.corr(draws.b) > 0.9


def test_a_seed_fixes_the_model_and_its_draws():
    frame, state = with_gaps(made_up(60)), torch.get_rng_state()
    first, again, other = (DEformerImputer(max_steps=5, random_state=seed).fit(frame) for seed in (1, 1, 2))
    assert first.transform(frame).equals(again.transform(frame))
    assert first.sample(5).equals(again.sample(5))
    assert not first.transform(frame).equals(other.transform(frame))
    assert torch.get_rng_state().equal(state)


def test_a_saved_imputer_gives_the_same_answers(fitted, tmp_path):
    frame, mean = with_gaps(made_up(50)), pickle.loads(pickle.dumps(fitted)).set_params(estimate="mean")
    mean.save(tmp_path / "saved")
    loaded = DEformerImputer.load(tmp_path / "saved")
    assert loaded.transform(frame).equals(mean.transform(frame))
    assert loaded.model_.report() == mean.model_.report()
    assert (deformer.load(tmp_path / "saved").log_prob(frame) == mean.score_samples(frame)).all()


def test_saving_replaces_a_saved_imputer_and_no_job(fitted, job, tmp_path):
    for _ in range(2):
        fitted.save(tmp_path / "saved")
    run(job, max_steps=0)
    with pytest.raises(DeformerError, match="would be lost"):
        fitted.save(job)


def test_the_density_of_two_normals_is_right():
    random = np.random.RandomState(0)
    scale, offset = np.array([1e-6, 1e6]), np.array([1.0, 1e12])
    imputer = DEformerImputer(max_steps=40).fit(random.randn(3000, 2) * scale + offset)
    fresh = random.randn(10_000, 2)
    exact = -np.log(2 * np.pi) - (fresh**2).sum(1).mean() / 2
    assert exact - 0.05 < imputer.score(fresh * scale + offset) < exact + 0.005
    axis = np.linspace(-6, 6, 241)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    assert np.exp(imputer.score_samples(grid * scale + offset)).sum() * 0.05**2 == pytest.approx(1, abs=0.02)


def test_it_works_in_a_pipeline_on_a_read_only_array():
    x = np.random.RandomState(0).randn(20, 3)
    y, x[4, 1] = x.sum(1), np.nan
    x.setflags(write=False)
    pipeline = make_pipeline(DEformerImputer(max_steps=5), LinearRegression()).set_output(transform="pandas")
    assert pipeline.fit(x, y).score(x, y) > 0.8
    assert list(pipeline[0].transform(x).columns) == ["x0", "x1", "x2"]
    assert np.isnan(x[4, 1])


@pytest.mark.parametrize("rows", [2, 3, 9])
def test_tiny_tables_and_empty_columns(rows):
    frame = pd.DataFrame({"a": np.arange(rows) ** 2.0, "b": np.nan, "c": np.arange(rows) / 7})
    frame.loc[rows] = np.nan
    with pytest.warns(UserWarning, match="'b'.*cannot be learned"):
        filled = DEformerImputer(max_steps=5).fit_transform(frame)
    assert filled.isna().sum().tolist() == [0, rows + 1, 0]


def test_overrides_name_real_columns():
    frame = pd.DataFrame({"size": [1, 2, 3, 2], "colour": [1, 2, 1, 2]})
    with pytest.raises(DeformerError, match=r"'colur'.*'size', 'colour'"):
        DEformerImputer(categorical=["colur"]).fit(frame)
    fitted = DEformerImputer(categorical=[1], max_steps=1).fit(frame)
    assert [column.kind for column in fitted.model_.columns] == ["number", "category"]


def test_columns_are_chosen_from_the_end_or_by_a_mask_and_without_gradients():
    x = np.random.RandomState(0).randint(0, 3, (20, 3))
    with torch.no_grad():
        fitted = DEformerImputer(categorical=[-1], ignore=[True, False, False], max_steps=1).fit(x)
    assert [column.kind for column in fitted.model_.columns] == ["ignored", "number", "category"]
    for wrong in ([3], [True]):
        with pytest.raises(DeformerError, match="X has 3"):
            DEformerImputer(ignore=wrong).fit(x)


def test_a_series_is_read_by_its_labels(fitted):
    row = without(made_up().iloc[:1], "a")
    assert fitted.model_.impute(row.iloc[0][::-1]).a.item() == pytest.approx(fitted.transform(row).a.item())
    assert fitted.sample(1, given=pd.Series({"b": 2.0, "a": 1.0}))[["a", "b"]].to_numpy().tolist() == [[1, 2]]


def test_unknown_conditions_and_huge_requests_are_reported(fitted):
    with pytest.raises(DeformerError, match="'aa'"):
        fitted.sample(given={"aa": 2})
    with pytest.warns(UserWarning, match="no column 'aa'"):
        fitted.sample(given={"aa": 2, "b": 2})
    for request in (lambda: fitted.sample(10**12), lambda: fitted.draws(made_up(), 10**20)):
        with pytest.raises(DeformerError, match="the limit"):
            request()


def test_ids_pass_through_with_warnings():
    frame = made_up(50_000)[["kg", "a"]].assign(who=[f"user{n}" for n in range(50_000)], rank=range(50_000))
    with pytest.warns(UserWarning, match="passed through unmodelled: 'who', 'rank'"):
        fitted = DEformerImputer(max_steps=1).fit(frame)
    assert b"user4" not in pickle.dumps(fitted)
    with pytest.warns(UserWarning, match="'rank'.*stay unfilled"):
        assert fitted.transform(without(frame.iloc[:2], "rank", "a")).who.tolist() == ["user0", "user1"]


def test_an_interrupt_reaches_the_caller(monkeypatch):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(TableTask, "test", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        DEformerImputer(max_steps=1).fit(made_up(20))
    signal.signal(signal.SIGINT, previous)
