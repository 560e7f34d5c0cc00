"""Excitation signals, example plants, and simulated experiments on python-control systems."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["plants", "signals"])
