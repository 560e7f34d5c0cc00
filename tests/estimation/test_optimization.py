"""The optimiser's components, each compared with an independent reference computation."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import linalg, signal

import sysid_sparse as sid
from support.process_logs import generate_steps, simulate_transfer_function
from sysid_sparse.equations.noise_model import UNIT_WHITE_NOISE, Disturbance
from sysid_sparse.equations.regressors import RegressorIndex
from sysid_sparse.estimation.blocks.backlash import BacklashBlock
from sysid_sparse.estimation.blocks.base import build_expansions
from sysid_sparse.estimation.blocks.kernel import KernelBlock, compute_innovation_basis
from sysid_sparse.estimation.blocks.process import DEAD_TIME, ProcessBlock
from sysid_sparse.estimation.config import (
    DEFAULT_ESTIMATION,
    OUTPUT_ERROR,
    PREDICTION_ERROR,
    EstimationConfig,
    InitialStateConfig,
    NoiseConfig,
)
from sysid_sparse.estimation.noise.disturbance import fit_arma
from sysid_sparse.estimation.noise.likelihood import convert_to_polynomials
from sysid_sparse.estimation.noise.whitening import build_whitener
from sysid_sparse.estimation.optimization.covariance import analyze_covariance
from sysid_sparse.estimation.optimization.objective import Objective
from sysid_sparse.estimation.optimization.optimize import optimize_blocks
from sysid_sparse.estimation.optimization.simulator import Simulator, simulate_blocks
from sysid_sparse.estimation.optimization.steady_state_constraints import (
    SteadyStateConstraints,
    SteadyStateEvaluator,
)
from sysid_sparse.estimation.preprocessing.dataset import SegmentedDataset
from sysid_sparse.identification.initialization.blocks import build_curve_block, build_sum_block
from sysid_sparse.kernels.functions import Gaussian, Linear, Polynomial, Saturated, Sigmoid

SINGLE_SEGMENT_STARTS = np.zeros(1, np.int64)
COLORED_NOISE = Disturbance.from_validated_arrays(
    *convert_to_polynomials(np.array([[1.5, 0.7], [-0.3, 0.2]])), noise=0.2
)


def make_dataset(y, *inputs):
    loss_mask = np.ones((len(y), 1), bool)
    return SegmentedDataset(np.column_stack([y, *inputs]), loss_mask, SINGLE_SEGMENT_STARTS)


def compute_reference_autocovariance(arma, lag_count):
    response = signal.lfilter([1, *arma.ma], [1, *np.negative(arma.ar)], signal.unit_impulse(5000))
    return arma.noise**2 * np.correlate(response, response, "full")[4999:][:lag_count]


def test_whitener_equals_inverse_cholesky_factor_of_covariance():
    loss_mask = np.random.default_rng(0).random(60) < 0.8
    autocovariance = compute_reference_autocovariance(replace(COLORED_NOISE, noise=1.0), 60)
    covariance = linalg.block_diag(
        linalg.toeplitz(autocovariance[:25]), linalg.toeplitz(autocovariance[:35])
    )
    covariance += 0.1 * autocovariance[0] * np.eye(60)
    loss_entries = np.ix_(loss_mask, loss_mask)
    expected = np.linalg.inv(np.linalg.cholesky(covariance[loss_entries]))

    whitener = build_whitener(COLORED_NOISE, loss_mask, np.array([0, 25]), white_noise_ratio=0.1)
    F = whitener(np.eye(60))
    np.testing.assert_allclose(F[loss_entries], expected, atol=1e-9)
    assert not F[~loss_mask].any()
    assert not F[:, ~loss_mask].any()
    np.testing.assert_allclose(whitener.apply_transpose(np.eye(60)), F.T, atol=1e-12)
    np.testing.assert_allclose(
        COLORED_NOISE.compute_autocovariance(60), 0.04 * autocovariance, atol=1e-10
    )


@pytest.mark.parametrize(("ar", "ma"), [([], []), ([0.95], [-0.6]), ([1.5, -0.8], [0.3, 0.0])])
def test_fit_arma_recovers_order_and_coefficients(ar, ma):
    rng = np.random.default_rng(1)
    errors = signal.lfilter([1, *ma], [1, *np.negative(ar)], 0.3 * rng.normal(size=4000))
    arma = fit_arma(errors, rng.random(4000) < 0.9, SINGLE_SEGMENT_STARTS, 2, NoiseConfig())
    np.testing.assert_allclose([arma.ar, arma.ma], [ar, ma], atol=0.06)
    assert arma.noise**2 == pytest.approx(0.09, rel=0.08)


@pytest.mark.parametrize(
    ("theta", "ramp_time", "numerator", "denominator"),
    [
        ([2, 3.4, np.log(5)], None, [2], [5, 1]),
        ([2, 0, np.log(4), np.log(0.2)], None, [2], [16, 1.6, 1]),
        ([2, 1.7, np.log(4), 0], None, [2], [16, 8, 1]),
        ([2, 0.5, np.log(40), np.log(2), -0.5], None, [-20, 2], [1600, 160, 1]),
        ([2, 2.2, np.log(3), 0], 10.0, [2], [30, 10, 0]),
    ],
)
def test_process_block_equals_zero_order_hold_discretization(
    theta, ramp_time, numerator, denominator
):
    u = generate_steps(200, 7, seed=0)
    block = ProcessBlock(source=1, column=2, theta=np.array(theta, float), ramp_time=ramp_time)
    signals = simulate_blocks([block, build_sum_block([2])], make_dataset(0 * u, u))
    expected = simulate_transfer_function(numerator, denominator, u, theta[DEAD_TIME])
    np.testing.assert_allclose(signals[:, 0], expected, atol=1e-6)


def test_backlash_block_equals_play_operator():
    u = generate_steps(200, 3, seed=0)
    expected = [0.0]
    for value in u[1:]:
        expected.append(np.clip(expected[-1], value - 0.2, value + 0.2))
    block = BacklashBlock(source=1, column=2, theta=np.array([0.2]))
    signals = simulate_blocks([block, build_sum_block([2])], make_dataset(0 * u, u))
    np.testing.assert_allclose(signals[:, 0], expected, atol=1e-4)


def make_coupled_blocks(kernel, output_count, rng):
    """Return random kernel blocks that all read every output and two inputs, and a table."""
    table = rng.normal(size=(90, output_count + 2))
    blocks = []
    for output_index in range(output_count):
        output_lags = (1, 3 - output_index)
        pairs = [(column, lag) for column in range(output_count) for lag in output_lags]
        regressors = RegressorIndex.from_pairs([*pairs, (output_count, 0), (output_count + 1, 4)])
        rank = 2 + output_index
        term_count = 5 - 2 * output_index
        expansion = sid.KernelExpansion(
            kernel,
            0.5 * rng.normal(size=(term_count, rank)),
            0.1 * rng.normal(size=term_count),
            0.1,
            linear=0.1 * rng.normal(size=len(regressors)),
            offset=0.1 * rng.normal(size=len(regressors)),
            weights=0.3 * rng.normal(size=(rank, len(regressors))),
        )
        X = regressors.build_matrix(table, np.arange(4, 90))
        basis = compute_innovation_basis(X, regressors)
        blocks.append(
            KernelBlock.from_expansion(expansion, regressors, basis, coefficient_scale=1.0)
        )
    return blocks, table


def make_block_chain(rng):
    """Return a curve, a process model, backlash, an integrator and a curve, and a table."""
    table = rng.normal(size=(90, 3))
    blocks = [
        build_curve_block(table[:, [1]], RegressorIndex((1,), (0,)), np.ones(1), 3),
        ProcessBlock(3, 4, np.array([1.0, 2.4, 1.5, -0.3, 0.4])),
        BacklashBlock(2, 5, np.array([0.3])),
        ProcessBlock(5, 6, np.array([0.5, 0.6, 0.5, 0.01]), ramp_time=8.0, equilibrium_input=0.1),
        build_curve_block(table[:, 1:], RegressorIndex((4, 6), (0, 0)), np.ones(2), 4),
    ]
    table[[0, 50], 2] = 0.0  # the backlash starts inside its deadband, where it is differentiable
    perturbed_blocks = [
        block.replace_theta(block.theta + 0.05 * rng.random(len(block.theta))) for block in blocks
    ]
    return perturbed_blocks, table


def assert_exact_derivatives(
    blocks, table, output_count, rng, horizon=None, edges=(0, 50, 90), config=DEFAULT_ESTIMATION
):
    """Compare the normal equations with central differences, on the segments between `edges`."""
    loss_mask = rng.random((90, output_count)) < 0.8
    segments = np.array(list(pairwise(edges)))
    dataset = SegmentedDataset.from_segments(table, loss_mask, segments, warmup_length=4)
    simulator = Simulator(blocks, replace(dataset, horizon=horizon), config=config)
    parameters = simulator.build_initial_parameters()
    parameters += 0.01 * rng.normal(size=simulator.parameter_count)
    trajectory = simulator.simulate_trajectory(parameters)
    noise_model = UNIT_WHITE_NOISE if horizon else COLORED_NOISE
    objective = Objective(simulator, simulator.build_prior()).update_whiteners(
        trajectory, [noise_model] * output_count, PREDICTION_ERROR
    )

    def compute_residuals(point):
        return np.concatenate(objective.compute_residuals(simulator.simulate_trajectory(point)))

    J = np.transpose(
        [
            (compute_residuals(parameters + step) - compute_residuals(parameters - step)) / 2e-6
            for step in 1e-6 * np.eye(len(parameters))
        ]
    )
    hessian, gradient = objective.compute_normal_equations(trajectory)
    np.testing.assert_allclose(hessian, J.T @ J, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(gradient, J.T @ compute_residuals(parameters), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "kernel",
    [Gaussian(1.3), Sigmoid(), Polynomial(2.0), Linear(), Saturated(0.7, 3, 0.2)],
    ids=repr,
)
@pytest.mark.parametrize(("output_count", "horizon"), [(1, None), (2, None), (2, 7)])
def test_normal_equations_match_finite_differences(kernel, output_count, horizon):
    rng = np.random.default_rng(output_count)
    blocks, table = make_coupled_blocks(kernel, output_count, rng)
    assert_exact_derivatives(blocks, table, output_count, rng, horizon)


def test_derivatives_are_exact_when_only_some_segments_have_free_initial_state():
    config = EstimationConfig(initial_state=InitialStateConfig(max_segment_count=2))
    rng = np.random.default_rng(0)
    blocks, table = make_coupled_blocks(Gaussian(), output_count=2, rng=rng)
    assert_exact_derivatives(
        blocks, table, output_count=2, rng=rng, edges=(0, 10, 40, 50, 62, 90), config=config
    )


def test_derivatives_are_exact_through_hidden_signals_and_their_equilibrium():
    rng = np.random.default_rng(0)
    blocks, table = make_block_chain(rng)
    assert_exact_derivatives(blocks, table, output_count=1, rng=rng)


def test_hidden_signals_start_in_equilibrium_with_backlash_at_its_center():
    u = np.full(30, 0.8)
    blocks = [
        ProcessBlock(1, 2, np.array([2.0, 1.4, 1.5])),
        BacklashBlock(2, 3, np.array([0.3])),
        build_sum_block([3]),
    ]
    signals = simulate_blocks(blocks, make_dataset(0 * u, u))
    np.testing.assert_allclose(signals[:, [0, 2, 3]], 1.6, atol=1e-12)


@pytest.mark.parametrize(("gain", "is_accepted"), [(30.0, True), (50.0, False)])
def test_constraints_reject_a_distant_steady_state_of_a_nonlinear_model(gain, is_accepted):
    blocks = [
        BacklashBlock(1, 2, np.array([0.3])),
        ProcessBlock(2, 3, np.array([gain, 1.4, 1.5])),
        build_sum_block([3]),
    ]
    known, scaling = sid.Known(steady=[{"u": 1, "y": 0}]), (np.zeros(2), np.ones(2))
    ranges = np.array([[-1.0, -1.0], [1.0, 1.0]])
    constraints = SteadyStateConstraints.from_known(known, ["y", "u"], 1, scaling, ranges)
    simulator = Simulator(blocks, make_dataset(np.zeros(30), np.zeros(30)))
    residuals, _ = SteadyStateEvaluator(constraints, simulator).compute_residuals(blocks)
    assert residuals == pytest.approx([gain if is_accepted else np.inf])


def test_perturbed_expansion_matches_perturbed_theta_to_first_order():
    rng = np.random.default_rng(0)
    blocks, _ = make_block_chain(rng)
    for block in blocks:
        perturbation = 1e-5 * rng.normal(size=len(block.theta))
        X = rng.normal(size=(9, len(block.regressors)))
        nominal = block.to_expansion()(X)
        exact = block.replace_theta(block.theta + perturbation).to_expansion()(X)
        linearized = build_expansions([block], perturbation)[0](X)
        np.testing.assert_allclose(linearized - nominal, exact - nominal, rtol=0.01, atol=1e-9)


def test_sample_windows_adds_warmup_only_inside_segments():
    dataset = SegmentedDataset(
        np.arange(100.0)[:, None], np.ones((100, 1), bool), starts=np.array([0, 45])
    )
    sample = dataset.sample_windows(window_count=3, window_length=20, warmup_length=2)
    assert sample.table[:, 0].tolist() == [*range(20), *range(40, 60), *range(80, 100)]
    assert sample.starts.tolist() == [0, 20, 25, 40]
    assert sample.warmup_lengths.tolist() == [0, 2, 0, 2]


@pytest.mark.parametrize("loss", [OUTPUT_ERROR, PREDICTION_ERROR], ids=lambda loss: loss.name)
@pytest.mark.usefixtures("without_unseen_drift")
def test_covariance_analysis_matches_monte_carlo(loss):
    """The model is linear in its parameters, so all refits are one least-squares solution."""
    rng = np.random.default_rng(0)
    regressors = RegressorIndex((1, 1, 1), (0, 3, 9))
    u, test_input = generate_steps(300, 25, seed=0), generate_steps(300, 3, seed=1)
    autocovariance = compute_reference_autocovariance(COLORED_NOISE, 300)
    noise_factor = np.linalg.cholesky(linalg.toeplitz(autocovariance))
    training_dataset = make_dataset(u + noise_factor @ rng.normal(size=300), u)
    test_dataset = make_dataset(0 * u, test_input)
    block = KernelBlock.build_linear(regressors, basis=np.eye(3))
    result = optimize_blocks([block], training_dataset, max_steps=12, loss=loss)
    test_simulator = Simulator(result.blocks, test_dataset, free_initial_state=False)
    test_trajectory = test_simulator.simulate_trajectory(test_simulator.build_initial_parameters())
    analysis = analyze_covariance(result, [COLORED_NOISE], (test_simulator, test_trajectory))

    J, P = (
        dataset.build_regressor_matrix(regressors, rows=np.arange(300))
        for dataset in (training_dataset, test_dataset)
    )
    F = result.objective.whiteners[0](np.eye(300))
    disturbances = noise_factor @ rng.normal(size=(300, 20_000))
    disturbances -= disturbances.mean(axis=0)
    design_matrix = F @ np.column_stack([J, np.ones(300)])
    parameter_errors = np.linalg.lstsq(design_matrix, F @ disturbances)[0][:3]
    training_errors = (J - J.mean(axis=0)) @ parameter_errors
    test_errors = (P - P.mean(axis=0)) @ parameter_errors

    assert analysis.optimism == pytest.approx(2 * np.mean(training_errors * disturbances), rel=0.05)
    assert analysis.added_variance == pytest.approx(
        np.mean(test_errors**2 - training_errors**2), rel=0.15, abs=2e-5
    )
    factor = analysis.covariance_factor[:, :3]
    np.testing.assert_allclose(factor.T @ factor, np.cov(parameter_errors), atol=2e-4)
