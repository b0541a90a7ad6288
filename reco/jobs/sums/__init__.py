"""The jobs of the summing kernel: `recommend`, `suggest`, and `similar` with weights."""
