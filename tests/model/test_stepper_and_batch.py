"""`Stepper` and `simulate_batch`, compared with `NARXModel.simulate`."""

import copy

import numpy as np
import pandas as pd
import pytest

import sysid_sparse as sid
from support.hidden_models import HIDDEN_SIGNAL_MODELS
from support.model_zoo import (
    ZOO,
    make_random_history,
    make_random_inputs,
    make_scalar_model,
    simulate_model,
)
from sysid_sparse._runtime import threads
from sysid_sparse.kernels.functions import Gaussian

MODELS = ZOO | HIDDEN_SIGNAL_MODELS
UNSTABLE_MODEL = make_scalar_model(Gaussian(), np.empty((0, 2)), [], [1.01, 1.0], [1, 1])
ZERO_HISTORY = sid.Record([0], [0])


@pytest.mark.parametrize("use_history", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_stepper_matches_simulate(name, use_history):
    model = MODELS[name]
    u = make_random_inputs(model, 2500)
    history = make_random_history(model) if use_history else None
    stepper = sid.Stepper(model, history)
    actual = [stepper.step(sample) for sample in u]
    np.testing.assert_array_equal(actual, simulate_model(model, u, history))


def test_stepper_accepts_every_input_type_and_supports_deepcopy_and_reset():
    stepper = sid.Stepper(ZOO["coupled_feedthrough"])
    first_output = stepper.step([0.5, 0, 0])
    by_name = {"steam": 0, "feed": 1, "spare": 2}
    equivalent_inputs = [
        (1, 2, 0),
        np.array([1, 2, 0]),
        [[1.0, 2.0, 0.0]],
        by_name,
        pd.Series(by_name),
    ]
    assert len({tuple(copy.deepcopy(stepper).step(u)) for u in equivalent_inputs}) == 1
    stepper.step(by_name)
    stepper.reset()
    np.testing.assert_array_equal(stepper.step([0.5, 0, 0]), first_output)


@pytest.mark.parametrize(
    "invalid_input", [1.0, [1, 2], [0, 0, np.nan], [np.inf, 0, 0], "a", {"feed": 1}, None]
)
@pytest.mark.parametrize("name", ["coupled", "coupled_feedthrough"])
def test_invalid_input_raises_and_leaves_stepper_state_unchanged(name, invalid_input):
    stepper = sid.Stepper(ZOO[name])
    u = make_random_inputs(ZOO[name], 9)
    for sample, expected in zip(u, ZOO[name].simulate(u), strict=True):
        with pytest.raises(sid.SysIdError):
            stepper.step(invalid_input)
        np.testing.assert_array_equal(stepper.step(sample), expected)


def test_stepper_warns_once_and_matches_simulate_on_very_large_inputs():
    model = ZOO["gaussian"]
    u = [0.0, 3.1, 9.0, 1e12, 1e12, 0.0, 0.0]
    stepper = sid.Stepper(model)
    with pytest.warns(sid.ExtrapolationWarning) as caught:
        y = [stepper.step(sample) for sample in u]
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(sid.ExtrapolationWarning):
        np.testing.assert_array_equal(y, model.simulate(u))


@pytest.mark.filterwarnings("ignore::sysid_sparse.errors.ExtrapolationWarning")
def test_simulate_stepper_and_batch_report_same_divergence_sample():
    u = np.ones(3000)
    stepper = sid.Stepper(UNSTABLE_MODEL, ZERO_HISTORY)
    with pytest.raises(sid.DivergenceError) as expected:
        UNSTABLE_MODEL.simulate(u, ZERO_HISTORY)
    with pytest.raises(sid.DivergenceError) as stepped:
        for sample in u:
            stepper.step(sample)
    with pytest.raises(sid.DivergenceError, match="Run 1") as batched:
        sid.simulate_batch(UNSTABLE_MODEL, [0 * u, u], ZERO_HISTORY)
    assert stepped.value.sample == batched.value.sample == expected.value.sample > 1024


@pytest.mark.parametrize("name", MODELS)
def test_batch_matches_individual_runs(name, monkeypatch):
    monkeypatch.setattr(threads, "get_thread_budget", lambda: 3)
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)
    model = MODELS[name]
    u = np.array([make_random_inputs(model, 40, seed) for seed in range(5)])
    records = [make_random_history(model, seed) for seed in range(5)]
    cases = [(None, [None] * 5), (records[0], [records[0]] * 5), (records, records)]
    for history, run_histories in cases:
        expected = [simulate_model(model, *pair) for pair in zip(u, run_histories, strict=True)]
        actual = sid.simulate_batch(model, u, history)
        np.testing.assert_allclose(actual, expected, rtol=1e-15, atol=1e-12 * np.ptp(expected))


def test_batch_accepts_integers_and_dataframes_and_warns_once():
    model = ZOO["coupled"]
    frame = pd.DataFrame(make_random_inputs(model, 9), columns=model.inputs)
    y = sid.simulate_batch(model, [frame, frame[model.inputs[::-1]]])
    np.testing.assert_array_equal(y[0], y[1])
    with pytest.warns(sid.ExtrapolationWarning) as caught:
        y = sid.simulate_batch(ZOO["gaussian"], np.array([[0, 1, 1], [0, 9, 9], [0, 9, 9]]))
    assert len(caught) == 1
    np.testing.assert_allclose(y[0], ZOO["gaussian"].simulate([0.0, 1.0, 1.0]))
    assert sid.simulate_batch(model, np.empty((0, 7, 3))).shape == (0, 7, 2)


@pytest.mark.parametrize(
    ("u", "history", "message"),
    [
        (np.zeros(5), None, "for each run"),
        ([[0, 0], [0]], None, "Run 1 has 1 samples"),
        (np.array([[0, 0], [0, np.nan]]), None, "Run 1.*missing at sample 1"),
        (np.zeros((2, 5, 3)), None, "3 input"),
        (np.zeros((2, 5)), [ZERO_HISTORY], "history has length 1, but u has 2 runs"),
    ],
)
def test_invalid_batch_raises_descriptive_error(u, history, message):
    with pytest.raises(sid.SysIdError, match=message):
        sid.simulate_batch(ZOO["gaussian"], u, history)
