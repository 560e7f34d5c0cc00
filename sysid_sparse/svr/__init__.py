"""Sparse kernel regressors for scikit-learn, with their solvers, feature weights and searches."""
