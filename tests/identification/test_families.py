"""Each family, on a plant that its structures can represent."""

from functools import cache

import numpy as np
import pytest
from scipy.signal import butter, cheby1, lfilter

import sysid_sparse as sid
from support.exported import PREDICTORS, RUNNERS, assert_predicts, run_casadi
from support.process_logs import (
    generate_steps,
    make_noisy_record,
    simulate_first_order,
    simulate_transfer_function,
)
from support.searches import search_families
from sysid_sparse.identification.families.arx import ArxFamily
from sysid_sparse.identification.families.hammerstein_wiener import HammersteinWienerFamily
from sysid_sparse.identification.families.kernel_narx import KernelNarxFamily
from sysid_sparse.identification.families.linear import LinearFamily
from sysid_sparse.identification.families.polynomial_narx import PolynomialNarxFamily
from sysid_sparse.identification.families.process import ProcessFamily
from sysid_sparse.identification.families.wiener_hammerstein import WienerHammersteinFamily

pytestmark = pytest.mark.filterwarnings("ignore::sysid_sparse.ExtrapolationWarning")


def simulate_two_modes(u):
    poles = [0.96 * np.exp(0.4j), 0.93 * np.exp(1.1j)]
    return lfilter([0, 0.1, 0.05], np.poly([*poles, *np.conj(poles)]).real, u)


def simulate_backlash(u):
    stem = np.zeros(len(u))
    for k in range(1, len(u)):
        stem[k] = np.clip(stem[k - 1], u[k] - 0.2, u[k] + 0.2)
    return simulate_first_order(stem, 1, 6, 2)


def simulate_tank(u):
    level = np.ones(len(u))
    for k in range(1, len(u)):
        level[k] = level[k - 1] + 0.2 * (1 + 0.8 * u[k - 1] - np.sqrt(level[k - 1]))
    return level


def simulate_spring(u):
    y = np.zeros(len(u))
    for k in range(2, len(u)):
        y[k] = 1.5 * y[k - 1] - 0.8 * y[k - 2] - 0.15 * y[k - 1] ** 3 + 0.25 * u[k - 1]
    return y


def simulate_wiener_hammerstein(u):
    return lfilter(*cheby1(2, 2, 0.3), np.minimum(lfilter(*butter(2, 0.15), 2 * u), 0.3))


PROCESS, LINEAR, CURVES = ProcessFamily(), LinearFamily(), HammersteinWienerFamily()
# By name: the plant, the samples per input level, the families, and the largest relative error.
PLANTS = {
    "inverse response": (
        lambda u: simulate_transfer_function([-8, 1], [60, 17, 1], u, 3.5),
        25,
        [PROCESS],
        0.01,
    ),
    "two modes": (simulate_two_modes, 2, [LINEAR], 0.01),
    "valve": (
        lambda u: simulate_first_order(np.expm1(2 * u), 1, 6, 2),
        12,
        [PROCESS, CURVES],
        0.02,
    ),
    "square": (lambda u: simulate_first_order(u**2, 1, 6, 9), 12, [PROCESS, CURVES], 0.02),
    "titration": (
        lambda u: np.tanh(4 * simulate_first_order(u, 1, 6, 2)),
        12,
        [PROCESS, CURVES],
        0.02,
    ),
    "no sign": (
        lambda u: np.abs(simulate_transfer_function([1], [9, 2, 1], u)),
        6,
        [PROCESS, CURVES],
        0.06,
    ),
    "backlash": (simulate_backlash, 12, [PROCESS, CURVES], 0.01),
    "between filters": (simulate_wiener_hammerstein, 3, [LINEAR, WienerHammersteinFamily()], 0.05),
    "tank": (simulate_tank, 20, [LINEAR, KernelNarxFamily()], 0.02),
    "spring": (simulate_spring, 3, [LINEAR, PolynomialNarxFamily()], 0.02),
}


@cache
def identify_plant(name):
    plant, hold, families, _ = PLANTS[name]
    y = plant(u := generate_steps(900, hold, seed=0))
    return search_families(make_noisy_record(u, y, 0.01 * y.std()), *families)


@pytest.mark.parametrize("name", PLANTS)
def test_family_recovers_matching_plant(name):
    (plant, hold, families, max_error), model = PLANTS[name], identify_plant(name)
    u = 0.9 * generate_steps(600, hold, seed=1)
    assert model.search.iloc[-1].family == families[-1].name
    assert model.stability == "bounded"
    assert np.sqrt(np.mean((model.simulate(u)[:, 0] - plant(u)) ** 2)) < max_error * plant(u).std()


@pytest.mark.parametrize("active_input", [0, 4])
def test_rectified_response_is_identified_from_any_input_position(active_input):
    simulate_plant = PLANTS["no sign"][0]

    def make_log(seed, noise):
        u = np.column_stack([generate_steps(900, 6, seed=seed + i) for i in range(5)])
        return make_noisy_record(np.roll(u, active_input, axis=1), simulate_plant(u[:, 0]), noise)

    model = search_families(make_log(0, 0.003), PROCESS, CURVES)
    assert sid.validate(model, make_log(10, 0)).free_run.fit_percent[0] > 85


def test_polynomial_terms_extrapolate_and_stay_bounded():
    model, u = identify_plant("spring"), generate_steps(600, 3, seed=1)
    expected = simulate_spring(1.3 * u)
    assert np.std(model.simulate(1.3 * u)[:, 0] - expected) < 0.05 * expected.std()
    assert np.abs(model.simulate(100 * u)).max() < 1e4


def test_coupled_outputs_use_one_system_of_equations():
    def make_log(seed, noise):
        u = np.random.default_rng(seed).normal(size=(900, 2))
        first, second = simulate_two_modes(u[:, 0]), simulate_two_modes(u[:, 1])
        return make_noisy_record(
            u, np.column_stack([first + 0.5 * second, second - np.roll(first, 1)]), noise
        )[50:]

    model = search_families(make_log(0, 0.01), ArxFamily())
    assert sum(len(set(equation.regressors.columns)) == 4 for equation in model.equations) >= 2
    assert model.stability == "bounded"
    assert (sid.validate(model, make_log(1, 0)).free_run.fit_percent > 97).all()


@pytest.mark.filterwarnings("ignore::sysid_sparse.errors.ExtrapolationWarning")
@pytest.mark.parametrize(
    "name", ["inverse response", "two modes", "backlash", "between filters", "tank", "spring"]
)
def test_every_export_target_runs_every_family(name, tmp_path):
    model, log = (
        identify_plant(name),
        make_noisy_record(u := generate_steps(150, 10, seed=5), u, 0.0),
    )
    history = sid.Record.from_signature(model.signature, log.u[:1], model.simulate(log.u[:1]))
    expected = model.simulate(log.u, history)
    runs = [runner(model, tmp_path, log.u, log.u[0], history.y[0]) for runner in RUNNERS.values()]
    np.testing.assert_allclose(
        [*runs, run_casadi(model, log.u, history)], [expected] * 5, atol=1e-8
    )
    for language in PREDICTORS:
        assert_predicts(language, model, tmp_path, log.u)
    assert_predicts("c", model, tmp_path, log.u, "single", 2e-3)


def test_high_order_arx_is_stabilized_where_input_has_no_power():
    """A plant that seems to run advanced of its input draws a pole far outside the circle."""
    u = sid.signals.multisine(1000, band=(0.002, 0.35), seed=0)
    advanced = np.fft.irfft(np.fft.rfft(u) * np.exp(1.5j * np.linspace(0, np.pi, 501)))
    y = lfilter(*cheby1(4, 3, 0.5), advanced) + 1e-4 * np.random.default_rng(0).normal(size=1000)
    table = sid.identify(sid.Record(u, y), estimator="linear", effort="quick", n_jobs=1).search
    highest = table[(table.family == "ARX") & table.note.str.startswith("order 20")]
    assert highest.training_rmse.max() < 0.12 * y.std()
