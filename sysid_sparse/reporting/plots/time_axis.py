"""Time axes, whose data is in seconds and whose tick labels are in a suitable unit or are dates."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, FuncFormatter, Locator, MaxNLocator

from sysid_sparse.data.record import Record

_SECONDS_PER_DAY = 86_400
_SECONDS_PER_UNIT = {"d": _SECONDS_PER_DAY, "h": 3600, "min": 60, "s": 1}
_MIN_UNIT_COUNT = 15  # an axis is labelled in the largest unit of which it spans this many


def format_duration_axis(axes: Axes, duration: float, tick_count: int = 6) -> None:
    """Set the ticks and the label of an x axis that spans `duration` seconds."""
    unit = _choose_time_unit(duration)
    unit_seconds = _SECONDS_PER_UNIT[unit]
    locator = MaxNLocator(tick_count, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_locator(_ScaledLocator(locator, unit_seconds))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x / unit_seconds:.10g}"))
    axes.set_xlabel(f"time [{unit}]")


def format_record_axis(axes: Axes, records: Sequence[Record], tick_count: int = 6) -> None:
    """Set the x ticks for concatenated `records`: dates for a single record with a start time."""
    start_time = records[0].began
    if len(records) > 1 or start_time is None:
        format_duration_axis(axes, sum(map(len, records)) * records[0].dt, tick_count)
    else:
        locator = _DateLocator(start_time, tick_count)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(_DateFormatter(locator))


def _choose_time_unit(duration: float) -> str:
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if duration >= _MIN_UNIT_COUNT * unit_seconds:
            return unit
    return "s"


class _ScaledLocator(Locator):
    """Applies `locator` to the axis in units of `scale`, so that ticks are round in that unit."""

    def __init__(self, locator: Locator, scale: float) -> None:
        self.locator = locator
        self.scale = scale

    def __call__(self) -> Any:
        low, high = np.divide(self.axis.get_view_interval(), self.scale)  # type: ignore[union-attr]
        return np.multiply(self.locator.tick_values(low, high), self.scale)


class _DateLocator(Locator):
    """Locates ticks at round dates on an axis in seconds since `start_time`."""

    def __init__(self, start_time: datetime, tick_count: int) -> None:
        self.start_day = dates.date2num(start_time)
        self.timezone = start_time.tzinfo
        self.locator = dates.AutoDateLocator(self.timezone, minticks=2, maxticks=tick_count + 2)

    def __call__(self) -> Any:
        limit_seconds = np.sort(self.axis.get_view_interval())  # type: ignore[union-attr]
        limit_days = self.start_day + limit_seconds / _SECONDS_PER_DAY
        tick_days = self.locator.tick_values(*dates.num2date(limit_days, self.timezone))
        return (tick_days - self.start_day) * _SECONDS_PER_DAY


class _DateFormatter(Formatter):
    """Formats the ticks of a `_DateLocator` as concise dates."""

    def __init__(self, date_locator: _DateLocator) -> None:
        self.start_day = date_locator.start_day
        self.formatter = dates.ConciseDateFormatter(date_locator.locator, date_locator.timezone)

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.formatter.format_data_short(self.start_day + x / _SECONDS_PER_DAY)

    def format_ticks(self, values: list[float]) -> list[str]:
        return self.formatter.format_ticks(self.start_day + np.divide(values, _SECONDS_PER_DAY))

    def get_offset(self) -> str:
        return self.formatter.get_offset()
