"""Validation of the equations and the input samples that the compiled recursion receives."""

import numpy as np
from numpy.typing import ArrayLike

from sysid_sparse._utils.arguments import require_count
from sysid_sparse._utils.arrays import Floats, as_signals
from sysid_sparse.data.record import Record, get_column_labels
from sysid_sparse.data.signature import SignalNames
from sysid_sparse.errors import DataError, ParameterError
from sysid_sparse.simulation.signal_graph import SignalGraph


def validate_equations(graph: SignalGraph) -> None:
    """Raise `DataError` unless names are unique and every equation reads only available values.

    The compiled recursion has no bounds checks and relies on these conditions.
    """
    if len(set(graph.names)) < graph.column_count:
        raise DataError(f"Two of the signals {list(graph.names)} have the same name.")
    available_columns = set(range(graph.output_count, graph.measured_count))
    for column, equation in graph.equations.items():
        regressor_count = len(equation.regressors)
        if regressor_count == 0 or regressor_count != equation.expansion.n_features:
            raise DataError(
                f"Equation {equation.name!r} has {regressor_count} lags, but its formula has "
                f"{equation.expansion.n_features} regressors. The counts must be equal and "
                "positive."
            )
        for source, lag in equation.regressors.pairs:
            is_in_table = 0 <= source < graph.column_count
            is_causal = lag > 0 or (lag == 0 and source in available_columns)
            if not (is_in_table and is_causal):
                signal = repr(graph.names[source]) if is_in_table else f"column {source}"
                raise DataError(
                    f"Equation {equation.name!r} reads {signal} at lag {lag}, which is not "
                    "available when it is evaluated. At lag 0 an equation can read only the inputs "
                    "and the equations before it."
                )
        available_columns.add(column)


def to_input_matrix(graph: SignalGraph, u: ArrayLike | None, steps: int | None) -> Floats:
    """Validate the arguments `u` and `steps`, and return an array of shape (samples, inputs).

    The columns are in the model's order. `steps` replaces `u` for a model without inputs.
    """
    if type(u) is np.ndarray and u.dtype == np.float64 and steps is None:
        # Fast path: the general checks would take as long as a short simulation.
        rows = u[:, None] if u.ndim == 1 else u
        input_count = graph.measured_count - graph.output_count
        if rows.shape[1:] == (input_count,) and np.isfinite(rows).all():
            return rows
    if steps is not None and not graph.inputs:
        return np.empty((require_count("steps", steps), 0))
    if u is None or steps is not None or isinstance(u, Record):
        if graph.inputs:
            expected = f"u, the samples of {graph.inputs}, and no steps"
        else:
            expected = "steps=, as it has no inputs"
        received = "u=None" if u is None else f"u of type {type(u).__name__}"
        raise ParameterError(f"To run this model, give {expected}; got {received}, {steps=}.")
    samples = as_signals("u", u)
    names = SignalNames.from_labels(get_column_labels(u), samples.shape[1], "u")
    inputs = samples[:, graph.signature.inputs.find_columns_in(names, "input")]
    if np.isnan(inputs).any():
        sample, column = np.argwhere(np.isnan(inputs))[0]
        raise DataError(
            f"Input {graph.inputs[column]!r} is missing at sample {sample}. Fill the gap, or "
            "simulate the segments on either side of it separately."
        )
    return inputs
