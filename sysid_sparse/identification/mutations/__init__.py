"""Mutations of a fitted candidate: nearly the same function, with one block larger or smaller."""
