"""The plants of the papers' experiments, as python-control systems with signals `u` and `y`."""

from collections.abc import Callable

import control

__all__ = ["bilinear", "rational", "second_order"]


def second_order() -> control.TransferFunction:
    """Build the linear plant 20 / (0.05 s² + 3 s + 20), eq. 56 of the L∞ paper.

    The paper samples it every 0.01 s.

    Returns
    -------
    TransferFunction
        A continuous-time system with input `u` and output `y`.
    """
    return control.tf([20], [0.05, 3, 20], inputs="u", outputs="y")


def bilinear(*, dt: float = 0.01) -> control.NonlinearIOSystem:
    """Build the bilinear plant of eq. 58 of the L∞ paper.

    y(k+1) = 0.5 y(k) + 0.5 y(k−1)² / (1 + y(k−1)²) − 0.5 y(k−1) u(k) + u(k)

    Parameters
    ----------
    dt : float
        The sample time, in seconds.

    Returns
    -------
    NonlinearIOSystem
        A discrete-time system with input `u`, output `y` and state (y(k), y(k−1)).
    """

    def compute_next_output(y: float, y_previous: float, u: float) -> float:
        return 0.5 * (y + y_previous**2 / (1 + y_previous**2) - y_previous * u) + u

    return _build_discrete_plant(compute_next_output, dt)


def rational(*, dt: float = 0.01) -> control.NonlinearIOSystem:
    """Build the rational plant of eq. 29 of the L1 paper.

    y(k+1) = y(k) y(k−1) (y(k) + 2.5) / (1 + y(k)² + y(k−1)²) + u(k)

    Parameters
    ----------
    dt : float
        The sample time, in seconds.

    Returns
    -------
    NonlinearIOSystem
        A discrete-time system with input `u`, output `y` and state (y(k), y(k−1)).
    """

    def compute_next_output(y: float, y_previous: float, u: float) -> float:
        return y * y_previous * (y + 2.5) / (1 + y**2 + y_previous**2) + u

    return _build_discrete_plant(compute_next_output, dt)


def _build_discrete_plant(
    compute_next_output: Callable[[float, float, float], float], dt: float
) -> control.NonlinearIOSystem:
    """Build the system y(k+1) = `compute_next_output`(y(k), y(k−1), u(k))."""
    return control.nlsys(
        lambda t, x, u, params: [compute_next_output(x[0], x[1], u[0]), x[0]],
        lambda t, x, u, params: x[:1],
        inputs="u",
        outputs="y",
        states=["y_now", "y_before"],
        dt=dt,
    )
