"""Size limits of a log. They are checked early, so that an oversized log cannot exhaust memory."""

from sysid_sparse.errors import DataError

MAX_BYTE_COUNT = 4 * 2**30
MAX_SAMPLE_COUNT = 50_000_000
MAX_LINE_LENGTH = 2**20


def check_byte_count(byte_count: int) -> None:
    """Raise DataError if `byte_count` exceeds `MAX_BYTE_COUNT`."""
    if byte_count > MAX_BYTE_COUNT:
        raise DataError(
            f"The log is larger than the limit of {MAX_BYTE_COUNT / 2**30:g} GiB. "
            "Export fewer columns or a shorter period."
        )


def check_sample_count(sample_count: float, hint: str) -> None:
    """Raise DataError, ending in `hint`, if `sample_count` exceeds `MAX_SAMPLE_COUNT`."""
    if sample_count > MAX_SAMPLE_COUNT:
        raise DataError(
            f"The record would have {sample_count:,.0f} samples, and the limit is "
            f"{MAX_SAMPLE_COUNT:,}. {hint}"
        )
