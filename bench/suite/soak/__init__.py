"""bench/soak: clients check every reply while faults are injected."""
