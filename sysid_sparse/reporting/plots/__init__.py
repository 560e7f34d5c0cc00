"""Plots of data, models and validations, labelled with the signals' names and units.

Each function draws on the matplotlib axes passed as `ax`, or otherwise on a new figure, and
returns the axes: an array for a dynamic model, whatever its number of outputs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
