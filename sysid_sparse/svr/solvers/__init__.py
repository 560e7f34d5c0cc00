"""Solvers for the kernel regression problems. They work on arrays, without scikit-learn."""
