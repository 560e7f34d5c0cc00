"""How each segment of a log begins: its warm-up rows, and whether the plant is at equilibrium."""

import numpy as np

from sysid_sparse._utils.arrays import Floats, Ints
from sysid_sparse.estimation.preprocessing.dataset import SegmentedDataset
from sysid_sparse.identification.config import SearchConfig, SegmentStartConfig


def compute_warmup_lengths(
    inputs: Floats, segments: Ints, dead_time: int, search_config: SearchConfig
) -> Ints:
    """Return, for each segment, how many rows may still respond to inputs from before it.

    A segment whose inputs begin constant is assumed to begin at equilibrium. The warm-up never
    discards much of the inputs' variation, unless the segment's initial state is not estimated.
    """
    config = search_config.segment_starts
    free_segment_count = search_config.estimation.initial_state.max_segment_count
    lengths = segments[:, 1] - segments[:, 0]
    transient_lengths = config.min_warmup_length + lengths // config.rows_per_warmup_row
    warmup_lengths = dead_time + np.minimum(config.max_warmup_length, transient_lengths)
    if not inputs.size:
        return warmup_lengths
    for index in np.argsort(-lengths, kind="stable")[:free_segment_count]:
        start, stop = segments[index]
        increments = np.abs(np.diff(inputs[start:stop], axis=0)).sum(axis=1)
        is_affordable = increments.cumsum() < config.max_warmup_variation * increments.sum()
        changes = np.flatnonzero((is_affordable & (increments > 0))[: warmup_lengths[index]])
        warmup_lengths[index] = changes.max(initial=-1) + 1
    return warmup_lengths


def find_equilibrium_starts(
    dataset: SegmentedDataset,
    input_columns: list[int],
    output_correlation_times: Ints,
    config: SegmentStartConfig,
) -> tuple[int, ...]:
    """Return the starts of segments that begin with constant inputs and flat outputs.

    In other segments, a fit may attribute part of the response to an initial transient.
    """
    if not input_columns:
        return ()
    starts = []
    for start, stop in dataset.segments.tolist():
        segment = dataset.table[start:stop]
        has_changed = (segment[:, input_columns] != segment[0, input_columns]).any(axis=1)
        length = int(np.argmax(has_changed)) + 1
        if length <= config.min_equilibrium_length:
            continue
        outputs = segment[:length, : dataset.output_count]
        (slope, _), covariance = np.polyfit(np.arange(length), outputs, 1, cov=True)
        slope_bound = np.maximum(np.abs(slope), np.sqrt(covariance[0, 0]))
        if (slope_bound * output_correlation_times < config.max_transient).all():
            starts.append(start)
    return tuple(starts)
