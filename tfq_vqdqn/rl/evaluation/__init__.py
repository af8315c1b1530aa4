"""Greedy play, and what noise does to it. It needs only a model's outputs."""
