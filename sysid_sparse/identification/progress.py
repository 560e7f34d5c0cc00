"""Progress callbacks, which take the fraction done and a description of the stage."""

from collections.abc import Callable

ProgressCallback = Callable[[float, str], object]


def ignore_progress(fraction: float, stage: str) -> None:
    """Do nothing; the default callback."""


def scale_progress(
    progress: ProgressCallback, start: float, stop: float, prefix: str = ""
) -> ProgressCallback:
    """Return the callback of a stage that spans the fractions `start` to `stop` of `progress`."""
    return lambda fraction, stage: progress(start + fraction * (stop - start), prefix + stage)
