import subprocess
import sys

import numpy as np
import pytest
from scipy import signal

import sysid_sparse as sid
from sysid_sparse import signals

SEEDED_GENERATORS = [signals.uniform, signals.prbs, signals.aprbs, signals.multisine]


@pytest.mark.parametrize(
    "generate_signal", [*SEEDED_GENERATORS, signals.step, signals.sinusoid, signals.chirp]
)
def test_signal_spans_the_range_from_low_to_high(generate_signal):
    u = generate_signal(1000, 2, 5, **({"seed": 0} if generate_signal in SEEDED_GENERATORS else {}))
    assert u.shape == (1000,) and u.dtype == np.float64
    assert 2 <= u.min() < 2.5 and 4.5 < u.max() <= 5


@pytest.mark.parametrize("generate_signal", [*SEEDED_GENERATORS, signals.gaussian])
def test_seed_determines_the_signal(generate_signal):
    assert np.array_equal(generate_signal(200, seed=1), generate_signal(200, seed=1))
    assert not np.array_equal(generate_signal(200, seed=1), generate_signal(200, seed=2))


@pytest.mark.parametrize(
    "generate_signal", [signals.uniform, signals.gaussian, signals.prbs, signals.aprbs]
)
def test_levels_change_only_at_multiples_of_hold(generate_signal):
    u = generate_signal(103, hold=5, seed=0)
    change_indices = 1 + np.flatnonzero(np.diff(u))
    assert len(u) == 103 and len(change_indices) > 5 and not (change_indices % 5).any()


def test_full_prbs_period_has_an_impulse_autocorrelation():
    u = signals.prbs(127, seed=3)
    assert [u @ np.roll(u, lag) for lag in range(127)] == [127] + [-1] * 126


def test_aprbs_switches_at_the_same_samples_as_prbs():
    switches = [
        np.diff(generate_signal(300, seed=4)) != 0
        for generate_signal in (signals.prbs, signals.aprbs)
    ]
    assert np.array_equal(*switches)


def test_multisine_is_periodic_with_a_flat_spectrum_in_its_band():
    u = signals.multisine(500, band=(0.05, 0.1), period=200, seed=0)
    spectrum = np.abs(np.fft.rfft(u[:200]))
    assert np.array_equal(np.flatnonzero(spectrum > 1e-9), np.arange(10, 21))
    assert np.ptp(spectrum[10:21]) < 1e-9
    assert np.array_equal(u[:300], u[200:])


def test_chirp_matches_scipy():
    expected = signal.chirp(np.arange(400), 0.01, 399, 0.2, phi=-90)
    assert signals.chirp(400, band=(0.01, 0.2)) == pytest.approx(expected, abs=1e-10)


def test_step_sinusoid_and_gaussian_have_the_expected_values():
    assert signals.step(4, 3, 1, at=1).tolist() == [3, 1, 1, 1]
    assert signals.sinusoid(4, 0, 2, period=4) == pytest.approx([1, 2, 1, 0])
    u = signals.gaussian(20_000, 3, 0.5, seed=0)
    assert (u.mean(), u.std()) == pytest.approx((3, 0.5), abs=0.02)


@pytest.mark.parametrize(
    ("generate_signal", "message"),
    [
        (lambda: signals.uniform(0), "samples"),
        (lambda: signals.uniform(10, 2, 1), "low <= high"),
        (lambda: signals.uniform(10, 0, np.nan), "finite"),
        (lambda: signals.uniform(10, seed=-1), "seed"),
        (lambda: signals.prbs(10, hold=0.5), "hold"),
        (lambda: signals.step(10, at=10), "past the end"),
        (lambda: signals.sinusoid(10, period=1), "aliases"),
        (lambda: signals.chirp(10, band=(1, 50)), "cycles per sample"),
        (lambda: signals.multisine(10, band=(0.01, 0.02)), "No harmonic"),
    ],
)
def test_invalid_arguments_raise_a_descriptive_error(generate_signal, message):
    with pytest.raises(sid.ParameterError, match=message):
        generate_signal()


def test_signals_do_not_import_python_control():
    code = "import sys, sysid_sparse as s; s.signals.uniform(5); sys.exit('control' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
