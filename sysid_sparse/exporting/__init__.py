"""Conversion of a model to python-control, SymPy, CasADi or source code."""
