"""Estimation of ARMA noise models from simulation errors."""
