"""Keras callbacks on an agent: running the stock ones, and greedy evaluation."""
