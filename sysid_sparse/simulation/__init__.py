"""The compiled engine: simulation, sensitivities, initial states, filtering and steady states."""
