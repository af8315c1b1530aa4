"""From gymnasium observations to the numbers that a model reads. NumPy and gymnasium only."""
