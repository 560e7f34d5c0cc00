"""The components of a model: equations, their regressors, and their feedback structure."""
