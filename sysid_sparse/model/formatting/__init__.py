"""Formatting of a model as readable text."""
