"""Helpers for every layer: array conversion, argument validation, atomic writes and text."""
