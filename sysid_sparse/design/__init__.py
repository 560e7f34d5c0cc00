"""Controller design from a fitted model: steady states, process parameters and PID settings."""
