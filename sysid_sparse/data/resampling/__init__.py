"""Resampling of timestamped signals onto one uniform grid, and decimation of that grid."""
