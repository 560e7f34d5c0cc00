"""Drawing of signals with min-max decimation, so that the vertex count is bounded at any length."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from sysid_sparse._utils.arrays import Floats
from sysid_sparse.reporting.plots.canvas import GRAY

_BIN_COUNT = 1000
_MAX_POINT_COUNT = 2 * _BIN_COUNT  # a minimum and a maximum for each bin


def concatenate_experiments(experiments: Sequence[Floats]) -> Floats:
    """Stack arrays of shape (samples, signals), with a row of NaN between consecutive ones."""
    separator = np.full((1, experiments[0].shape[1]), np.nan)
    parts = [experiments[0]]
    for experiment in experiments[1:]:
        parts += [separator, experiment]
    return np.vstack(parts)


def compute_start_rows(experiments: Sequence[Sized]) -> list[int]:
    """Return the row at which each experiment starts in `concatenate_experiments`."""
    return np.cumsum([0] + [len(experiment) + 1 for experiment in experiments[:-1]]).tolist()


def draw_separators(axes: Axes, experiments: Sequence[Sized], dt: float) -> None:
    """Draw a dotted vertical line between consecutive experiments."""
    times = [(start_row - 1) * dt for start_row in compute_start_rows(experiments)[1:]]
    if times:
        axes.vlines(times, 0, 1, GRAY, ":", transform=axes.get_xaxis_transform(), linewidth=0.8)


def draw_line(axes: Axes, x: Floats, y: Floats, **style: Any) -> None:
    """Draw `y` against ascending `x`. A long line is decimated again whenever the view changes."""
    (line,) = axes.plot(*_decimate_line(x, y), **{"linewidth": 1.0, **style})
    if len(x) > _MAX_POINT_COUNT:

        def redraw_line(zoomed_axes: Axes) -> None:
            first, last = np.searchsorted(x, sorted(zoomed_axes.get_xlim()))
            visible = slice(max(first - 1, 0), last + 1)
            line.set_data(*_decimate_line(x[visible], y[visible]))

        axes.callbacks.connect("xlim_changed", redraw_line)
    elif (is_isolated := _find_isolated_samples(y)).any():
        axes.plot(x[is_isolated], y[is_isolated], ".", color=line.get_color(), markersize=3)


def draw_band(axes: Axes, x: Floats, y: Floats, half_width: Floats | float, **style: Any) -> None:
    """Fill the region from `y - half_width` to `y + half_width`."""
    lower, upper = y - half_width, y + half_width
    if len(x) > _MAX_POINT_COUNT:
        _, lower, _ = _compute_bin_extremes(x, lower)
        x, _, upper = _compute_bin_extremes(x, upper)
    axes.fill_between(x, lower, upper, linewidth=0, **style)


def shade_intervals(axes: Axes, x: Floats, indicator: Floats, **style: Any) -> None:
    """Shade the full height of `axes` wherever `indicator` is 1, even for a single sample."""
    x, _, indicator = _compute_bin_extremes(x, indicator)
    if indicator.any():
        transform = axes.get_xaxis_transform()
        axes.fill_between(x, 0, indicator, step="post", transform=transform, linewidth=0, **style)


def clip_y_limits(axes: Axes, values: Floats, relative_margin: float = 0.5) -> None:
    """Restrict the y limits to the range of `values`, widened by `relative_margin` of it each way.

    A diverging simulation would otherwise set the scale.
    """
    values = values[np.isfinite(values)]
    if len(values) and (margin := relative_margin * np.ptp(values)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, values.min() - margin), min(high, values.max() + margin))


def _compute_bin_extremes(x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the first `x`, the minimum `y` and the maximum `y` of each bin, ignoring NaN."""
    edges = np.unique(np.linspace(0, len(x) - 1, _BIN_COUNT).astype(np.int64))
    return x[edges], np.fmin.reduceat(y, edges), np.fmax.reduceat(y, edges)


def _decimate_line(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Reduce a long line to the minimum and the maximum of each bin, which preserves every peak."""
    if len(x) <= _MAX_POINT_COUNT:
        return x, y
    x, minima, maxima = _compute_bin_extremes(x, y)
    # Where the signal decreases the maximum comes first, so that the line does not zigzag.
    is_decreasing = (np.diff(minima + maxima, append=np.nan) < 0)[:, None]
    extremes = np.column_stack([minima, maxima])
    return x.repeat(2), np.where(is_decreasing, extremes[:, ::-1], extremes).ravel()


def _find_isolated_samples(y: Floats) -> NDArray[np.bool_]:
    """Return a mask of the samples whose neighbours are both NaN, which a line would not show."""
    is_missing = np.pad(np.isnan(y), 1, constant_values=True)
    return is_missing[:-2] & ~is_missing[1:-1] & is_missing[2:]
