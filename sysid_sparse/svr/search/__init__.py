"""Cross-validated hyperparameter searches."""
