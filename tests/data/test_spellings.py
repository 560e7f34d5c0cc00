"""Tests that one record reads back unchanged from randomly chosen dialects of delimited text."""

import datetime
import gzip

import numpy as np
import pytest

from sysid_sparse import read_log

START_TIME = datetime.datetime(2025, 3, 14, 23, 58)


def format_number(value, decimal):
    return repr(round(float(value), 6)).replace(".", decimal)


def make_timestamp_formatter(time_format):
    return lambda t, decimal: (START_TIME + datetime.timedelta(seconds=t)).strftime(time_format)


# A time column's name and unit, and the function that formats a time in seconds.
TIME_FORMATS_WITHOUT_SPACES = [
    ("time", "s", format_number),
    ("Time", "ms", lambda t, decimal: str(round(1000 * t))),
    ("t", "µs", lambda t, decimal: str(round(1e6 * t) + 77)),
    ("elapsed_ms", "", lambda t, decimal: str(round(1000 * t))),
    ("timestamp", "", lambda t, decimal: format_number(1_741_996_680 + t, decimal)),
    ("epoch", "", lambda t, decimal: str(1_741_996_680_000 + round(1000 * t))),
    ("Timestamp", "", make_timestamp_formatter("%Y-%m-%dT%H:%M:%S")),
    ("Timestamp", "", make_timestamp_formatter("%Y-%m-%dT%H:%M:%S+02:00")),
    ("Clock", "", make_timestamp_formatter("%H:%M:%S")),
]
TIME_FORMATS = [
    *TIME_FORMATS_WITHOUT_SPACES,
    ("Zeit", "", make_timestamp_formatter("%d.%m.%Y %H:%M:%S")),
    ("Date", "", make_timestamp_formatter("%m/%d/%Y %I:%M:%S %p")),
    ("DateTime", "", make_timestamp_formatter("%d-%b-%y %H:%M:%S")),
]
PREAMBLES = [
    [],
    ["Reactor 3, trial run", ""],
    ["# exported by the historian", "# operator: A. Müller"],
    ["Plant{0}North", "Exported{0}2025-03-15", "Rows{0}120", ""],
]


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def build_header_rows(header_style, names, units):
    """Return the header rows: none, a row of names and one of units, or names with units."""
    if header_style is None:
        return []
    if header_style == "row":
        return [names, [unit or "-" for unit in units]]
    cells = [
        f"{name} {header_style.replace('unit', unit)}" if unit else name
        for name, unit in zip(names, units, strict=True)
    ]
    return [cells]


def format_random_lines(rng, dt, u, y):
    """Return the lines of a table in a random dialect, its separator and its header row count."""
    separator = choose_option(rng, [",", ";", "\t", "|", " ", "   "])
    is_space_separated = separator.startswith(" ")
    decimal = "." if separator == "," else choose_option(rng, [".", ","])
    header_style = choose_option(rng, ["(unit)", "[unit]", "row", None])
    time_formats = TIME_FORMATS_WITHOUT_SPACES if is_space_separated else TIME_FORMATS
    if header_style is None:
        time_formats = TIME_FORMATS[:1]
    time_name, time_unit, format_time = choose_option(rng, time_formats)
    names = [time_name, choose_option(rng, ["valve", "Valve", "VALVE"]), "temp"]
    markers = ["NaN", "Bad", "I/O Timeout", "#N/A"]
    missing_marker = choose_option(rng, markers if is_space_separated else [*markers, ""])
    quote = "" if is_space_separated else choose_option(rng, ["", "", '"'])

    header_rows = build_header_rows(header_style, names, [time_unit, "%", "°C"])
    if header_rows and not is_space_separated:
        header_rows[0] = [
            choose_option(rng, ["", " "]) + cell + choose_option(rng, ["", " "])
            for cell in header_rows[0]
        ]
    data_rows = [
        [
            format_time(k * dt, decimal),
            format_number(u[k], decimal),
            missing_marker if np.isnan(y[k]) else format_number(y[k], decimal),
        ]
        for k in range(len(u))
    ]
    column_order = [0, 1, 2] if header_style is None else rng.permutation(3)
    line_suffix = choose_option(rng, ["", "", separator])
    lines = [
        separator.join(f"{quote}{row[j]}{quote}" for j in column_order) + line_suffix
        for row in header_rows + data_rows
    ]
    return lines, separator, len(header_rows)


def encode_random_log(rng, dt, u, y):
    """Return the bytes of a log in a random dialect and encoding, and whether it has a header."""
    lines, separator, header_row_count = format_random_lines(rng, dt, u, y)
    has_header = header_row_count > 0
    for _ in range(choose_option(rng, [0, 0, 3])):
        lines.insert(rng.integers(header_row_count, len(lines)), "")
    is_truncated = rng.random() < 0.2
    ending = [lines[-1][:3]] if is_truncated else choose_option(rng, [[], [""], ["", ""]])
    preamble = []
    if has_header:
        preamble = [line.format(separator) for line in choose_option(rng, PREAMBLES)]
    text = choose_option(rng, ["\n", "\r\n", "\r"]).join(preamble + lines + ending)
    encoding = choose_option(rng, ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
    content = text.encode(encoding)
    return choose_option(rng, [content, content, gzip.compress(content)]), has_header


@pytest.mark.parametrize("seed", range(200))
def test_every_dialect_gives_the_same_record(seed, tmp_path):
    rng = np.random.default_rng(seed)
    sample_count = rng.integers(20, 150)
    dt = int(rng.choice([1, 2, 5, 30]))
    u = rng.uniform(0, 100, sample_count).round(rng.integers(0, 3))
    y = rng.normal(0, 10.0 ** rng.integers(-1, 4), sample_count).round(rng.integers(1, 6))
    y[rng.random(sample_count) < 0.05] = np.nan
    content, has_header = encode_random_log(rng, dt, u, y)
    path = tmp_path / "log.txt"
    path.write_bytes(content)

    record = read_log(path, *(("valve", "temp") if has_header else (1, 2)))

    assert record.dt == dt
    np.testing.assert_array_equal(record.u[:, 0], u)
    np.testing.assert_array_equal(record.y[:, 0], y)
    assert record.units == ({"valve": "%", "temp": "°C"} if has_header else {})
