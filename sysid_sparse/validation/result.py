"""`validate` and its result, `Validation`."""

from typing import TYPE_CHECKING

from sysid_sparse._utils.arguments import require_count
from sysid_sparse.data.record import Data, as_records
from sysid_sparse.errors import DataError
from sysid_sparse.model.narx_model import NARXModel, get_system
from sysid_sparse.simulation.initial_state import get_default_history_length
from sysid_sparse.validation import description
from sysid_sparse.validation.metrics import ValidationMetrics

if TYPE_CHECKING:
    import pandas as pd


def validate(model: NARXModel, data: Data, n_init: int | None = None) -> "Validation":
    """Score a model one step ahead and in free run.

    Parameters
    ----------
    model : NARXModel
        The model to score.
    data : Record or list of Record
        Measurements that the model was not fitted on. Several records are simulated separately and
        scored together.
    n_init : int, optional
        The number of samples that initialise the run and are not scored; by default
        `model.max_lag`. If hidden states must be estimated, the default is 10 more, and at least
        20. The run is initialised in the same way after each gap in the inputs.

    Returns
    -------
    Validation
        The scores, residual tests and error bands. A run that diverges is reported in the result
        and raises no error.

    Raises
    ------
    DataError
        If no measured output remains to be scored after the initialisation.

    Examples
    --------
    Fit a linear model to a first-order plant, and score it on the last 30% of the record.

    >>> import numpy as np
    >>> import sysid_sparse as sid
    >>> rng = np.random.default_rng(0)
    >>> u = rng.uniform(-1, 1, 1000)
    >>> y = np.zeros(1000)
    >>> for k in range(1, 1000):
    ...     y[k] = 0.8 * y[k - 1] + u[k - 1]
    >>> train, test = sid.Record(u, y + rng.normal(0, 0.05, 1000)).split(0.7)
    >>> model = sid.fit(train, sid.Lags(y=1, u=1), sid.LSSVR(C=1e3, kernel="linear"))
    >>> result = sid.validate(model, test)
    >>> result.free_run.rmse.round(2)  # close to the noise level
    array([0.05])
    >>> result.free_run.samples
    array([299])
    >>> result.diverged
    False
    """
    system = get_system(model)
    if n_init is None:
        max_record_length = max(map(len, as_records(data, model.signature)))
        n_init = get_default_history_length(system, max_record_length)
    n_init = require_count("n_init", n_init, minimum=min(model.max_lag, 1))
    result = Validation(model, data, n_init)
    if not (result.diverged or result.free_run.samples.any()):
        raise DataError(
            f"No sample can be scored: the run needs n_init={n_init} samples without a gap to "
            "start, then measured outputs to compare with. Give a longer record, or a smaller "
            "n_init."
        )
    return result


class Validation(ValidationMetrics):
    """The performance of a model on a set of records; `print` shows a summary.

    Everything except the free run is computed on first use.

    Attributes
    ----------
    model : NARXModel
        The model that was scored.
    records : list of Record
        The data, with the model's signals in the model's order.
    n_init : int
        The number of samples that initialise each run and are not scored.
    free_run : Scores
        The scores of the simulation, which uses measured outputs only to initialise. Judge a model
        by these.
    diverged_at, diverged_in : int or None
        The sample at which the free run diverged, and the index of its record.
    """

    def to_frame(self) -> "pd.DataFrame":
        """Return the scores as a table.

        Returns
        -------
        pandas.DataFrame
            One row for each output and prediction type, with the columns `rmse`, `max_error`, `r2`
            and `fit_percent`.
        """
        import pandas as pd

        rows = description.collect_score_rows(self)
        index = pd.MultiIndex.from_tuples(rows, names=["output", "prediction"])
        return pd.DataFrame(list(rows.values()), index, list(description.SCORE_HEADERS))

    def __str__(self) -> str:
        return description.format_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return description.format_html(self)
