"""Reference input `U` and output `Y`, and helpers that write them as log files."""

import numpy as np

U = np.random.default_rng(0).uniform(10, 90, 40).round(1)
Y = np.random.default_rng(1).normal(20, 30, 40).round(2)


def format_rows(template, times=None, **fields):
    """Format one line per sample. `template` may use k, t (by default 0.5 k), u, y and `fields`."""
    times = 0.5 * np.arange(len(U)) if times is None else times
    return "".join(
        template.format(k=k, t=t, u=u, y=y, **fields) + "\n"
        for k, (t, u, y) in enumerate(zip(times, U, Y, strict=False))
    )


def write_log(directory, content, name="log.csv"):
    """Write `content`, as text or bytes, to the file `name` in `directory`, and return its path."""
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def assert_record_matches(record, dt=0.5, u=U, y=Y):
    """Assert that `record` has the sample time `dt`, first input `u` and first output `y`."""
    assert record.dt == dt
    np.testing.assert_allclose(record.u[:, 0], u, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(record.y[:, 0], y, rtol=1e-12, atol=1e-12)


def mask_samples(values, *indices):
    """Return a float copy of `values` with NaN at `indices`."""
    masked = np.array(values, dtype=float)
    masked[list(indices)] = np.nan
    return masked
