"""The weights with which a circuit's layer starts, the same in every framework."""

import numpy as np

from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.quantum.function import QuantumFunction


def initial_weights(function: QuantumFunction, std: float, seed: int | None) -> np.ndarray:
    """Normally distributed angles, followed by input scales of 1 if the circuit has them."""
    generator = np.random.default_rng(derive_seed(resolve_seed(seed), "weights"))
    angle_count = len(function.circuit.symbols)
    weights = np.ones(len(function.weight_names))
    weights[:angle_count] = std * generator.standard_normal(angle_count)
    return weights
