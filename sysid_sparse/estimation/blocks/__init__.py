"""Equations as functions of the parameter vector that the optimiser updates."""
