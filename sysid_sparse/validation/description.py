"""Formatting a validation result as a table and a few sentences, for consoles and notebooks."""

from html import escape
from itertools import compress

from sysid_sparse._utils.tables import format_html_table, format_text_table
from sysid_sparse.data.signature import format_name_with_unit
from sysid_sparse.validation.bands import has_band
from sysid_sparse.validation.metrics import ValidationMetrics

BAND_LEVEL = 0.9
# A one-step RMSE above this multiple of the free-run RMSE gets an explanation.
_NOTABLE_ERROR_RATIO = 1.1

# The column header for each attribute of `Scores` that the table shows.
SCORE_HEADERS = {"rmse": "RMSE", "max_error": "max error", "r2": "R2", "fit_percent": "fit %"}


def format_quantity(value: float, unit: str) -> str:
    """Format `value` with three significant digits and its `unit`, such as `0.231 V`."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:g} {unit}".rstrip()


def collect_score_rows(result: ValidationMetrics) -> dict[tuple[str, str], list[float]]:
    """Return the scores in `SCORE_HEADERS`, keyed by output name and prediction type."""
    predictions = {"free run": result.free_run, "one step": result.one_step}
    if result.baseline is not None:
        predictions["linear model, free run"] = result.baseline.free_run
    rows = {}
    for output, name in enumerate(result.model.outputs):
        for prediction_type, scores in predictions.items():
            rows[name, prediction_type] = [getattr(scores, key)[output] for key in SCORE_HEADERS]
    return rows


def describe_scores(result: ValidationMetrics) -> list[str]:
    """Return the sentences that qualify the scores: divergence, extrapolation, coverage, size."""
    model = result.model
    sentences = []
    if result.diverged:
        record_suffix = f" of record {result.diverged_in}" if len(result.records) > 1 else ""
        sentences.append(f"The free run diverged at sample {result.diverged_at}{record_suffix}.")
    if result.outside:
        signals = dict.fromkeys(name for excursion in result.outside for name in excursion.signals)
        sentences.append(
            f"{100 * result.outside_share:.3g}% of the samples lie outside the trained range of "
            f"{', '.join(signals)}, first at sample {result.outside[0].start}."
        )
    if has_band(model) and not (result.diverged or result.on_training_data):
        coverages = zip(model.outputs, result.coverage(BAND_LEVEL), strict=True)
        coverage_text = ", ".join(f"{fraction:.0%} of {name}" for name, fraction in coverages)
        sentences.append(f"The {BAND_LEVEL:.0%} band holds {coverage_text}.")
    is_one_step_worse = result.one_step.rmse > _NOTABLE_ERROR_RATIO * result.free_run.rmse
    if is_one_step_worse.any():
        names = ", ".join(compress(model.outputs, is_one_step_worse))
        sentences.append(
            f"One step ahead, {names} is predicted worse than in a free run. That is usual where "
            "the measurements that it starts from are noisy."
        )
    for name, support in zip(model.outputs, model.support or (), strict=False):
        sentences.append(
            f"{name} has {len(support.samples)} support vectors, "
            f"{100 * support.share:.3g}% of its training rows."
        )
    return sentences


def describe_residuals(result: ValidationMetrics) -> list[str]:
    """Return one sentence for each output with the outcome of its residual tests."""
    sentences = []
    for output_name, tests in result.residual_tests.items():
        if tests.autocorrelation.passed:
            clauses = ["white"]
        else:
            clauses = [f"autocorrelated (up to {tests.autocorrelation.peak:.2f})"]
        correlated_inputs = [
            f"{input_name} (up to {correlation.peak:.2f})"
            for input_name, correlation in tests.cross_correlation.items()
            if not correlation.passed
        ]
        if correlated_inputs:
            clauses.append(f"correlated with {', '.join(correlated_inputs)}")
        elif tests.cross_correlation:
            clauses.append("not correlated with the inputs")
        sentences.append(f"The one-step residual of {output_name} is {', and '.join(clauses)}.")
    return sentences


def format_text(result: ValidationMetrics) -> str:
    """Format `result` for a console. The text is ASCII, apart from the user's signal names."""
    table = format_text_table(*_format_cells(result))
    sentences = describe_scores(result) + describe_residuals(result)
    return "\n".join([_format_title(result), "", table, "", *sentences])


def format_html(result: ValidationMetrics) -> str:
    """Format `result` for a notebook."""
    sentences = describe_scores(result) + describe_residuals(result)
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)
    title = escape(_format_title(result))
    # The classes stop MathJax from interpreting dollar signs in the user's signal names.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{title}</b></p>'
        f"{format_html_table(*_format_cells(result))}<ul>{items}</ul></div>"
    )


def _format_title(result: ValidationMetrics) -> str:
    data_size = f"{max(result.free_run.samples):,} samples"
    if len(result.records) > 1:
        data_size += f" of {len(result.records)} records"
    if result.on_training_data:
        return f"Scores on the training data, {data_size}. They are not held out."
    return f"Validation on {data_size}"


def _format_cells(result: ValidationMetrics) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the score table."""
    rows = []
    for (name, prediction_type), scores in collect_score_rows(result).items():
        label = f"{format_name_with_unit(result.model, name)}: {prediction_type}"
        rows.append([label, *(f"{score:.4g}" for score in scores)])
    return ["", *SCORE_HEADERS.values()], rows
