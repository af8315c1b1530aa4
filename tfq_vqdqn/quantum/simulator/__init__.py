"""Batched simulation with exact gradients, in Numba. Knows nothing of reinforcement learning."""
