"""Which gaps in an input a simulation continues through."""

import numpy as np
import pytest

import sysid_sparse as sid
from support.process_logs import generate_steps, make_noisy_record, simulate_first_order
from sysid_sparse.data.input_gaps import fill_input_gaps


def make_table(u, time_constant):
    return np.column_stack([simulate_first_order(u, 1, time_constant), u])


def count_unfilled(table, rows, columns=1):
    table = table.copy()
    table[rows, columns] = np.nan
    return int(np.isnan(fill_input_gaps(table, [1], 1)[:, 1]).sum())


WHITE = np.random.default_rng(0).normal(size=2000)


@pytest.mark.parametrize(
    ("time_constant", "length", "expected"), [(0.3, 1, 1), (30, 5, 0), (30, 40, 40)]
)
def test_gap_is_filled_if_short_relative_to_output(time_constant, length, expected):
    assert count_unfilled(make_table(WHITE, time_constant), slice(500, 500 + length)) == expected


def test_gap_between_equal_inputs_may_be_longer():
    u = np.repeat(WHITE[:200], 10)
    table = make_table(u, 0.3)
    assert count_unfilled(table, slice(501, 509)) == 0
    assert count_unfilled(table, slice(505, 513)) == 8


def test_frequent_dropouts_are_filled_even_for_fast_plant():
    rows = np.arange(10, 1990, 20)
    assert count_unfilled(make_table(WHITE, 0.3), rows) == 0
    assert count_unfilled(make_table(WHITE, 0.3), rows[::5]) == len(rows[::5])


def test_interpolation_is_linear_and_leaves_argument_unchanged():
    table = make_table(np.linspace(0, 1, 300), 30)
    with_gap = table.copy()
    with_gap[100:104, 1] = np.nan
    np.testing.assert_allclose(fill_input_gaps(with_gap, [1], 1), table)
    assert np.isnan(with_gap).sum() == 4


def test_clock_restart_between_experiments_is_not_filled():
    table = make_table(np.repeat([0.0, 1.0], [20, 280]), 30)
    assert count_unfilled(table, 150, slice(None)) == 0
    assert count_unfilled(np.vstack([table, table]), 300, slice(None)) == 1


def test_validation_keeps_its_state_through_two_missing_rows():
    u = generate_steps(900, 150, seed=0)
    log = make_noisy_record(u, simulate_first_order(u, 2, 80), 0.03)
    model = sid.identify(log, estimator="linear", effort="quick", n_jobs=1)
    table = log.table().copy()
    table[350:352] = np.nan
    result = sid.validate(model, sid.Record(table[:, 1], table[:, 0]))
    np.testing.assert_allclose(result.free_run.y, sid.validate(model, log).free_run.y)
