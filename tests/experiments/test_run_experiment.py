import control
import numpy as np
import pandas as pd
import pytest

import sysid_sparse as sid

U = sid.signals.uniform(60, 0, 1, seed=0)
FIRST_ORDER_PLANT = control.tf(1, [1, 1])


def make_random_plant_and_input(seed):
    rng = np.random.default_rng(seed)
    A, B, C, D = (rng.normal(size=shape) for shape in [(3, 3), (3, 2), (2, 3), (2, 2)])
    return control.ss(A - 3 * np.eye(3), B, C, D), rng.normal(size=(40, 2))


def to_nonlinear_system(plant):
    return control.nlsys(
        lambda t, x, u, params: plant.A @ x + plant.B @ u,
        lambda t, x, u, params: plant.C @ x + plant.D @ u,
        inputs=plant.ninputs,
        outputs=plant.noutputs,
        states=plant.nstates,
        dt=plant.dt,
    )


def test_second_order_plant_satisfies_its_difference_equation():
    record = sid.run_experiment(sid.plants.second_order(), U, dt=0.01)
    y = record.y[:, 0]
    expected = 1.51883195 * y[1:-1] - 0.54881164 * y[:-2] + 0.01648188 * U[1:-1]
    assert y[2:] == pytest.approx(expected + 0.01349781 * U[:-2], abs=1e-7)
    assert (record.dt, record.inputs, record.outputs) == (0.01, ["u"], ["y"])


def test_nonlinear_plants_satisfy_the_published_equations():
    y = sid.run_experiment(sid.plants.bilinear(), U).y[:, 0]
    current, previous = y[1:-1], y[:-2]
    u = U[1:-1]
    assert y[2:] == pytest.approx(
        0.5 * current + 0.5 * previous**2 / (1 + previous**2) - 0.5 * previous * u + u
    )
    y = sid.run_experiment(sid.plants.rational(), U).y[:, 0]
    current, previous = y[1:-1], y[:-2]
    assert y[2:] == pytest.approx(
        current * previous * (current + 2.5) / (1 + current**2 + previous**2) + u
    )


@pytest.mark.parametrize("seed", range(3))
def test_every_system_representation_matches_python_control(seed):
    plant, u = make_random_plant_and_input(seed)
    discrete_plant = plant.sample(0.1)
    x0 = [1.0, -2.0, 0.5]
    expected = control.forced_response(discrete_plant, U=u.T, X0=x0).y.T
    for system in (
        plant,
        discrete_plant,
        to_nonlinear_system(plant),
        to_nonlinear_system(discrete_plant),
    ):
        assert sid.run_experiment(system, u, 0.1, x0=x0).y == pytest.approx(expected, abs=1e-6)
    zero_state_response = sid.run_experiment(plant, u, 0.1).y
    assert sid.run_experiment(control.tf(plant), u, 0.1).y == pytest.approx(zero_state_response)


def test_fractional_dead_time_equals_integer_dead_time_on_a_finer_grid():
    plant, u = make_random_plant_and_input(0)
    options = {"dead_time": [0.3, 0.125], "u0": [1, -1]}
    expected = sid.run_experiment(plant, np.repeat(u, 4, axis=0), 0.025, **options).y[::4]
    for system in (plant, to_nonlinear_system(plant)):
        assert sid.run_experiment(system, u, 0.1, **options).y == pytest.approx(expected, abs=1e-6)


def test_delayed_step_response_is_exact():
    record = sid.run_experiment(FIRST_ORDER_PLANT, np.ones(30), 0.1, dead_time=0.73)
    assert record.y[:, 0] == pytest.approx(1 - np.exp(-np.maximum(record.time - 0.73, 0)))


def test_continuous_nonlinear_plant_integrates_a_one_sample_pulse():
    integrator = control.nlsys(lambda t, x, u, params: u**2, inputs=1, states=1)
    pulse = np.where(np.arange(500) == 300, 3.0, 0.0)
    assert sid.run_experiment(integrator, pulse, 0.1).y[-1, 0] == pytest.approx(0.9)


def test_dry_friction_sticks_and_slips():
    mass = control.nlsys(lambda t, v, force, params: force - np.sign(v), inputs=1, states=1)
    record = sid.run_experiment(mass, [0.5] * 5 + [3] * 3, 1.0, x0=1.25)
    assert record.y[:, 0] == pytest.approx([1.25, 0.75, 0.25, 0, 0, 0, 2, 4], abs=0.02)


def test_plant_much_faster_than_the_sample_time_is_integrated_accurately():
    spring = to_nonlinear_system(control.ss([[0, 500], [-500, 0]], [[0], [500]], [[1, 0]], 0))
    record = sid.run_experiment(spring, np.ones(5), 1)
    assert record.y[:, 0] == pytest.approx(1 - np.cos(500 * record.time), abs=1e-4)


def test_static_and_interconnected_plants_are_simulated():
    square = control.nlsys(
        None, lambda t, x, u, p: p["gain"] * u**2, inputs=1, outputs=1, params={"gain": 2}
    )
    assert sid.run_experiment(square, U, 1).y[:, 0] == pytest.approx(2 * U**2)
    assert sid.run_experiment(control.tf(3, 1), U, 1).y[:, 0] == pytest.approx(3 * U)
    hammerstein = sid.run_experiment(control.ss(FIRST_ORDER_PLANT) * square, U[:10], 0.5)
    assert hammerstein.y == pytest.approx(
        sid.run_experiment(FIRST_ORDER_PLANT, 2 * U[:10] ** 2, 0.5).y, abs=1e-6
    )


def test_noise_is_seeded_and_added_to_the_output_or_the_input():
    u = sid.signals.gaussian(5000, seed=0)
    plant = control.tf(1, [1, -0.9], 1)
    noise_free = sid.run_experiment(plant, u).y
    measured = sid.run_experiment(plant, u, output_noise=0.1, seed=0).y
    assert np.array_equal(measured, sid.run_experiment(plant, u, output_noise=0.1, seed=0).y)
    assert np.std(measured - noise_free) == pytest.approx(0.1, rel=0.05)
    assert abs(np.corrcoef((measured - noise_free)[:, 0], u)[0, 1]) < 0.05
    disturbed = sid.run_experiment(plant, u, process_noise=0.1, seed=0)
    error = (disturbed.y - noise_free)[:, 0]
    assert np.std(error[1:] - 0.9 * error[:-1]) == pytest.approx(0.1, rel=0.05)
    assert np.array_equal(disturbed.u[:, 0], u)


def test_dataframe_columns_are_matched_by_name():
    plant = control.ss([], [], [], [[1, 10]], inputs=["a", "b"], outputs="sum")
    record = sid.run_experiment(plant, pd.DataFrame({"b": [1, 2], "a": [3, 4]}), 1)
    assert record.y[:, 0].tolist() == [13, 24] and record.inputs == ["a", "b"]


@pytest.mark.parametrize(
    ("plant", "sample"),
    [
        (control.tf(1, [1, -1e100], 1), 5),
        (control.nlsys(lambda t, x, u, p: 1e100 * x + u, inputs=1, states=1, dt=1), 5),
        (control.nlsys(lambda t, x, u, p: x**2 + u, inputs=1, states=1), 2),  # tan t
    ],
)
def test_divergence_error_reports_the_sample_index(plant, sample):
    with pytest.raises(sid.DivergenceError) as error_info:
        sid.run_experiment(plant, np.ones(100), 1)
    assert error_info.value.sample == sample


@pytest.mark.parametrize(
    ("plant", "u", "options", "message"),
    [
        (FIRST_ORDER_PLANT, U, {}, "continuous"),
        ("plant", U, {}, "control.tf"),
        (control.tf([1, 0], 1), U, {"dt": 1}, "zeros than poles"),
        (FIRST_ORDER_PLANT.sample(1), U, {"dt": 2}, "Omit dt"),
        (FIRST_ORDER_PLANT.sample(1), U, {"dead_time": 0.5}, "multiple"),
        (control.nlsys(lambda t, x, u, p: u, inputs=1, states=2), U, {"dt": 1}, "for 2 states"),
        (FIRST_ORDER_PLANT, [1, np.nan], {"dt": 1}, "missing"),
        (FIRST_ORDER_PLANT, np.ones((1, 9)), {"dt": 1}, "9 input"),
        (FIRST_ORDER_PLANT, U, {"dt": 1, "output_noise": -1}, "not negative"),
        (FIRST_ORDER_PLANT, U, {"dt": 1, "x0": [1, 2]}, "1 state"),
    ],
)
def test_invalid_arguments_raise_a_descriptive_error(plant, u, options, message):
    with pytest.raises(sid.SysIdError, match=message):
        sid.run_experiment(plant, u, **options)
