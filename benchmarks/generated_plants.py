"""A seeded family of plants on which to develop `identify` without overfitting the public sets."""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

import sysid_sparse as sid

Plant = Callable[[np.ndarray], np.ndarray]

KINDS = [
    "linear",
    "hammerstein",
    "wiener",
    "sandwich",
    "saturating",
    "delayed",
    "resonant",
    "integrating",
    "duffing",
    "bilinear",
    "tanks",
    "friction",
    "rectified",
    "thermal",
]
_TRAINING_LENGTHS = (300, 1000, 600, 2000)
_TEST_LENGTH = 1000
_WARMUP_LENGTH = 100
_RELATIVE_NOISE_LEVELS = (0.01, 0.05, 0.15)
_SLOW_PLANT_HOLD_LENGTHS = {"tanks": 12, "thermal": 90}


def _make_filter(
    rng: np.random.Generator, radius_range: tuple[float, float], max_angle: float
) -> Plant:
    """Return a second-order filter with random complex poles, a random zero and unit DC gain."""
    pole = rng.uniform(*radius_range) * np.exp(1j * max_angle * rng.uniform(0.5, 1))
    denominator = np.poly([pole, pole.conjugate()]).real
    numerator = np.array([0, 1, rng.uniform(-0.3, 0.8)])
    numerator = numerator * denominator.sum() / numerator.sum()
    return lambda u: lfilter(numerator, denominator, u)


def _make_state_space_plant(update_state: Callable) -> Plant:
    """Return the plant (y, x) ← update_state(y, x, u), with output y and zero initial state."""

    def simulate_plant(u: np.ndarray) -> np.ndarray:
        outputs = np.empty(len(u))
        y = x = 0.0
        for k, value in enumerate(u):
            outputs[k] = y
            y, x = update_state(y, x, value)
        return outputs

    return simulate_plant


def make_plant(kind: str, rng: np.random.Generator) -> Plant:
    """Return a plant of one of `KINDS`, with random parameters, as a function from u to y."""
    first_filter = _make_filter(rng, (0.6, 0.88), 0.4)
    second_filter = _make_filter(rng, (0.4, 0.8), 0.6)
    resonant_filter = _make_filter(rng, (0.94, 0.98), 0.8)
    scale = rng.uniform(0.7, 1.3)  # of a coefficient in the nonlinearity
    delay = rng.integers(8, 60)

    def update_duffing(y, velocity, u):
        velocity = velocity + 0.3 * (u - 0.5 * velocity - y - scale * y**3)
        return y + 0.3 * velocity, velocity

    def update_bilinear(y, x, u):
        next_y = 0.8 * y + 0.2 * x * (1 + 0.5 * np.sin(2 * y))
        next_x = (0.6 + 0.25 * scale * u) * x + 0.4 * u
        return next_y, next_x

    def update_tanks(y, x, u):
        lower_level = max(y + 0.08 * (x**0.5 - y**0.5), 0)
        upper_level = min(max(x + 0.12 * scale * (u + 1 - x**0.5), 0), 2.0)
        return lower_level, upper_level

    def update_thermal(y, x, u):
        next_y = y + 0.05 * scale * (x - y)
        next_x = x + 0.008 * (u - x - 0.15 * scale * x * abs(x))
        return next_y, next_x

    def update_friction(y, current, u):
        friction = 0.3 * scale * np.tanh(8 * y)
        return 0.9 * y + 0.2 * (current - friction), 0.5 * current + 0.5 * u

    plants: dict[str, Plant] = {
        "linear": lambda u: second_filter(first_filter(u)),
        "hammerstein": lambda u: first_filter(np.tanh(2 * scale * u) + 0.4 * u**2),
        "wiener": lambda u: np.exp(scale * first_filter(u)) + np.tanh(3 * first_filter(u)),
        "sandwich": lambda u: second_filter(np.logaddexp(0, 5 * scale * first_filter(u))),
        "saturating": lambda u: np.clip(first_filter(np.clip(u, -0.8, 0.9)), -0.5 * scale, 0.45),
        "delayed": lambda u: np.roll(first_filter(u + 0.5 * scale * u**2), delay),
        "resonant": lambda u: np.tanh(0.6 * scale * resonant_filter(u)),
        "integrating": lambda u: np.cumsum(first_filter(np.tanh(1.5 * scale * u))),
        "duffing": _make_state_space_plant(update_duffing),
        "bilinear": _make_state_space_plant(update_bilinear),
        "tanks": _make_state_space_plant(update_tanks),
        "friction": _make_state_space_plant(update_friction),
        "rectified": lambda u: np.abs(second_filter(first_filter(u)) + 0.3 * scale),
        "thermal": _make_state_space_plant(update_thermal),
    }
    return plants[kind]


def make_case(index: int) -> tuple[str, sid.Record, sid.Record, np.ndarray]:
    """Return case `index`: its name, a training and a test record, and the noise-free test y."""
    rng = np.random.default_rng([index, 1])
    repetition, kind_index = divmod(index, len(KINDS))
    kind = KINDS[kind_index]
    # The offsets make each kind of plant meet different lengths and noise levels.
    row_count = _TRAINING_LENGTHS[(index + repetition) % len(_TRAINING_LENGTHS)]
    noise_level = _RELATIVE_NOISE_LEVELS[(index + index // 4) % len(_RELATIVE_NOISE_LEVELS)]
    noise_pole = rng.choice([0, 0, 0.8])
    hold_length = _SLOW_PLANT_HOLD_LENGTHS.get(kind, int(rng.choice([1, 3, 6, 12])))
    plant = make_plant(kind, rng)

    def simulate_experiment(sample_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the input, the noise-free output, and noise of unit variance."""
        length = sample_count + _WARMUP_LENGTH
        levels = rng.uniform(-1, 1, length)
        u = np.repeat(levels, rng.integers(1, 2 * hold_length, length))[:length]
        noise = lfilter([np.sqrt(1 - noise_pole**2)], [1, -noise_pole], rng.normal(size=length))
        return u[_WARMUP_LENGTH:], plant(u)[_WARMUP_LENGTH:], noise[_WARMUP_LENGTH:]

    train_u, train_y, train_noise = simulate_experiment(row_count)
    test_u, test_y, test_noise = simulate_experiment(_TEST_LENGTH)
    # An integrator's variance grows with the record, so its noise is scaled to its increments.
    output_scale = 5 * np.diff(train_y).std() if kind == "integrating" else train_y.std()
    noise_std = noise_level * output_scale
    noise_kind = "coloured" if noise_pole else "white"
    return (
        f"{kind}, {row_count} rows, {noise_level:.0%} {noise_kind} noise",
        sid.Record(train_u, train_y + noise_std * train_noise),
        sid.Record(test_u, test_y + noise_std * test_noise),
        test_y,
    )
