"""Write the log of a small heated tank, as a data logger would: python examples/make_log.py

Water flows through a stirred tank, and a steam valve heats it. The valve has an equal-percentage
characteristic, so the plant's gain grows severalfold as it opens. The steam takes eight seconds to
arrive and heats the water through a jacket. The thermometer is noisy, and occasionally fails.
"""

import argparse
import datetime
from pathlib import Path

import numpy as np

SAMPLE_TIME = 4.0  # s
DEAD_TIME = 2  # samples
INLET_TEMP = 18.0  # °C
STEAM_TEMP = 130.0  # °C
WARMUP_LENGTH = 200  # samples in which the tank reaches its steady state
SUBSTEP_COUNT = 8  # Euler steps per sample
FAILURE_PROBABILITY = 0.003  # of one measurement


def generate_valve_steps(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return an operator's steps to random openings, each lasting 20 s to 3 min."""
    openings = rng.uniform(10, 90, sample_count).round(1)
    hold_lengths = rng.integers(5, 45, sample_count)
    return np.repeat(openings, hold_lengths)[:sample_count]


def simulate_tank(valve: np.ndarray) -> np.ndarray:
    """Return the water's temperature at each sample, starting from the steady state."""
    opening = np.concatenate([np.full(WARMUP_LENGTH + DEAD_TIME, valve[0]), valve])[:-DEAD_TIME]
    substep = SAMPLE_TIME / SUBSTEP_COUNT
    jacket = water = INLET_TEMP
    temperatures = []
    for steam_flow in 0.04 * 20 ** (opening / 100 - 1):
        temperatures.append(water)
        for _ in range(SUBSTEP_COUNT):
            heat_transfer = (jacket - water) / 20
            jacket += substep * (steam_flow * (STEAM_TEMP - jacket) - heat_transfer)
            water += substep * (0.5 * heat_transfer - (water - INLET_TEMP) / 60)
    return np.array(temperatures[WARMUP_LENGTH:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", type=Path, default=Path("tank.csv"))
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="another seed gives a test log")
    arguments = parser.parse_args()

    rng = np.random.default_rng(arguments.seed)
    valve = generate_valve_steps(arguments.samples, rng)
    temp = simulate_tank(valve) + rng.normal(0, 0.1, len(valve))
    has_failed = rng.random(len(valve)) < FAILURE_PROBABILITY
    start_time = datetime.datetime(2025, 3, 14, 8)
    lines = ["timestamp,valve (%),temp (°C)"]
    for k in range(len(valve)):
        timestamp = start_time + datetime.timedelta(seconds=k * SAMPLE_TIME)
        reading = "Bad" if has_failed[k] else f"{temp[k]:.2f}"
        lines.append(f"{timestamp},{valve[k]},{reading}")
    arguments.path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"Wrote {arguments.path}: the input is valve and the output is temp.")


if __name__ == "__main__":
    main()
