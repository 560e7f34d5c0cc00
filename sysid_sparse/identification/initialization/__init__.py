"""Initial structures and parameter values for the candidates: lags, dead times and blocks."""
