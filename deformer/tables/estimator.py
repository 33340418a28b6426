"""The scikit-learn estimator."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from deformer.errors import DeformerError, tell
from deformer.settings import Reading
from deformer.tables.columns import Cells
from deformer.tables.fitting import fit, typed_table
from deformer.tables.frame_model import Estimate, as_frame, check_request
from deformer.tables.limits import check_copies
from deformer.tables.loading import load_frame_model

Names = Sequence[str | int]
Seed = int | np.random.RandomState | None


class DEformerImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills the gaps of a table, and scores and samples its rows. A frame gives a frame, an array an array.

    estimate: "median" or "mean", for numbers. A category gets its likeliest level.
    categorical, numeric, ignore: columns to read that way, by name or position, or as a mask.
    missing: the values that are gaps, besides None, NaN, pd.NA and NaT.
    time, id, variable, value: for series, the columns that the commands' options of these names give.
    max_steps, max_minutes: a budget in place of the one that follows the table's size.
    random_state: the same number gives the same model and the same draws.
    verbose: whether `fit` prints the log and `model_.report()` to standard error.
    """

    def __init__(
        self,
        *,
        estimate: Estimate = "median",
        categorical: Names = (),
        numeric: Names = (),
        ignore: Names = (),
        missing: Sequence[str | float] | None = None,
        time: str | int | Names = (),
        id: str | int | Names = (),
        variable: str | int | None = None,
        value: str | int | None = None,
        max_steps: int | None = None,
        max_minutes: float | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.estimate = estimate
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.missing = missing
        self.time = time
        self.id = id
        self.variable = variable
        self.value = value
        self.max_steps = max_steps
        self.max_minutes = max_minutes
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        check_request(self.estimate, None, None)
        table = typed_table(self._frame(X, reset=True), self._reading())
        _warn(table.notes, stacklevel=3)
        keys = {"max_steps": self.max_steps, "max_minutes": self.max_minutes, "seed": self._seed(None)}
        self.model_ = fit(table, keys, sys.stderr if self.verbose else None)
        if self.verbose:
            tell(self.model_.report())
        return self

    def transform(self, X: Any) -> Any:
        """`X` with its gaps filled."""
        cells = self._cells(X)
        return _like(X, self.model_.impute(cells, estimate=self.estimate))

    def interval(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """`X` filled with the low end of each gap's central interval, and with its high end."""
        check_request(self.estimate, level, None)
        cells = self._cells(X)
        low, high = self.model_.estimates(cells, [(1 - level) / 2, (1 + level) / 2])
        return _like(X, cells.filled(low)), _like(X, cells.filled(high))

    def draws(self, X: Any, n_draws: int = 5, random_state: Seed = None) -> list[Any]:
        """Completions of `X`, each with its gaps drawn jointly."""
        check_request(self.estimate, None, n_draws)
        cells = self._cells(X)
        check_copies(n_draws, *cells.frame.shape)
        drawn = self.model_.drawn(cells, n_draws, self._seed(random_state))
        return [_like(X, cells.filled(values)) for values in drawn]

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-likelihood in nats, with its gaps marginalised out."""
        cells = self._cells(X, to_fill=False)
        return self.model_.log_prob(cells)

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, given: Any = None, random_state: Seed = None) -> Any:
        """New rows; or that many for each row of `given`: a frame, dict or Series with any columns."""
        check_is_fitted(self)
        if given is not None:
            given = self.model_.read(given, partial=True)
            _warn(given.notes, stacklevel=3)
        rows = self.model_.sample(n_samples, given=given, seed=self._seed(random_state))
        return rows if hasattr(self, "feature_names_in_") else rows.to_numpy()

    def save(self, folder: str | Path) -> None:
        """The commands and `deformer.load` open this folder too."""
        check_is_fitted(self)
        parameters = {
            key: np.asarray(value, object).tolist() if not isinstance(value, np.random.RandomState) else None
            for key, value in self.get_params().items()
        }
        self.model_.save(
            Path(folder).expanduser(), imputer=parameters, named=hasattr(self, "feature_names_in_")
        )

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open what `save` or `deformer fit` wrote."""
        model = load_frame_model(Path(folder).expanduser())
        imputer = cls().set_params(**model.description.imputer)
        imputer.model_, imputer.n_features_in_ = model, len(model.names)
        if model.description.named:
            imputer.feature_names_in_ = np.array(model.names, object)
        return imputer

    def _reading(self) -> Reading:
        count = self.n_features_in_
        known = list(getattr(self, "feature_names_in_", [f"x{n}" for n in range(count)]))

        def names(key: str) -> list[str]:
            chosen: Any = () if getattr(self, key) is None else getattr(self, key)
            chosen = [chosen] if isinstance(chosen, str | Integral) else list(chosen)
            if chosen and all(isinstance(each, bool | np.bool_) for each in chosen):
                if len(chosen) != count:
                    raise DeformerError(f"{key} is a mask of {len(chosen)} columns, and X has {count}")
                chosen = np.flatnonzero(chosen).tolist()
            if beyond := [
                each for each in chosen if isinstance(each, Integral) and not -count <= int(each) < count
            ]:
                raise DeformerError(f"{key} names position {beyond[0]}, and X has {count} columns")
            return [known[each] if isinstance(each, Integral) else each for each in chosen]

        overrides: dict[str, Any] = {
            key: names(key) for key in ("categorical", "numeric", "ignore", "time", "id")
        }
        overrides |= {key: name for key in ("variable", "value") for name in names(key)}
        return Reading.model_validate(overrides | {"missing": self.missing})

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
            # Columns without names count by position, as everywhere in scikit-learn.
            return as_frame(
                X if X.columns.inferred_type == "string" else X.set_axis(range(X.shape[1]), axis=1)
            )
        x = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")
        if x.dtype == object:
            with suppress(ValueError):  # It holds words. Anything else that is no number raises TypeError.
                np.where(pd.isna(x), np.nan, x).astype(float)
        return as_frame(x)

    def _cells(self, X: Any, to_fill: bool = True) -> Cells:
        check_is_fitted(self)
        frame = self._frame(X, reset=False).set_axis(self.model_.names, axis=1)
        cells = self.model_.read(frame)
        _warn(cells.notes + (cells.unfilled() if to_fill else []), stacklevel=4)
        return cells

    def _seed(self, given: Seed) -> int:
        state = self.random_state if given is None else given
        return int(state) if isinstance(state, Integral) else int(check_random_state(state).randint(2**31))


def _warn(notes: Sequence[str], stacklevel: int) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=stacklevel)


def _like(X: Any, filled: pd.DataFrame) -> Any:
    return filled.set_axis(X.columns, axis=1) if isinstance(X, pd.DataFrame) else filled.to_numpy(copy=True)
