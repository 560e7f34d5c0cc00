"""Records simulated from a model, and the metadata that `identify` would add to a model."""

from dataclasses import replace

import numpy as np

from support.model_zoo import (
    make_random_history,
    make_random_inputs,
    make_scalar_model,
    simulate_model,
)
from sysid_sparse import Record
from sysid_sparse.kernels.functions import Gaussian
from sysid_sparse.model.metadata import HeldOut, SearchLog


def build_first_order_model(pole=0.5, **ranges):
    """Build y(k) = pole y(k-1) + u(k-1)."""
    return make_scalar_model(Gaussian(), np.zeros((0, 2)), [], [pole, 1.0], [1.0, 1.0], **ranges)


def simulate_record(model, sample_count=300, noise=0.0, seed=1):
    """Simulate `model` on random inputs, and add white noise with standard deviation `noise`."""
    u = make_random_inputs(model, sample_count, seed)
    y = simulate_model(model, u, make_random_history(model))
    y += noise * np.random.default_rng(seed + 100).standard_normal(y.shape)
    return Record.from_signature(model.signature, u, y)


def insert_gaps(record, *, u=(), y=()):
    """Return a copy of `record` with NaN inputs at rows `u` and NaN outputs at rows `y`."""
    inputs = record.u.copy()
    inputs[list(u)] = np.nan
    outputs = record.y.copy()
    outputs[list(y)] = np.nan
    return Record.from_signature(record.signature, inputs, outputs)


def add_identification_metadata(model):
    """Add a held-out fit of 90%, a 90% band of ±0.1, and a search log that chose 4 terms."""

    def repeat_per_output(value):
        return (value,) * len(model.outputs)

    held_out = HeldOut(
        repeat_per_output(0.05),
        repeat_per_output(0.1),
        repeat_per_output(0.3),
        repeat_per_output(1.0),
        (0.5, 0.9, 0.99),
        repeat_per_output((0.05, 0.1, 0.3)),
    )
    candidate_rows = [
        ("linear", 0, 0.3, False, ""),
        ("kernel", 9, None, False, "diverged"),
        ("final", 4, 0.1, True, "kept kernel terms; candidate 1"),
    ]
    search_log = SearchLog(
        ("output", "stage", "terms", "held_out_rmse", "chosen", "note"),
        tuple((name, *row) for name in model.outputs for row in candidate_rows),
    )
    return replace(model, held_out=held_out, search_log=search_log)
