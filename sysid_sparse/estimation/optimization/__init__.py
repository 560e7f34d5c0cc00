"""Minimisation of the free-run error: simulation, sensitivities, objective and optimiser."""
