"""A model with all signals constant: steady states, linearisation and initial signal levels."""
