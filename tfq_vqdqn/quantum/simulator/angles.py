"""Rotation angles from weights and features, and their gradients back to both."""

from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.quantum.circuits.variational import AngleTable
from tfq_vqdqn.quantum.simulator.functions import cosine_and_sine, doubled
from tfq_vqdqn.quantum.simulator.lanes import LANES, Pointer, Vector, vectors
from tfq_vqdqn.quantum.simulator.native import Struct, inline_kernel, kernel


class Angles(Struct):
    """An `AngleTable`, with the cosine and sine of each half angle for the current block.

    Feature k's cotangent lies `cotangents_at` entries after it. With a `cotangents_at` of 0, features get none.
    """

    def __init__(self, table: AngleTable, cotangents_at: int, lanes: int) -> None:
        super().__init__(
            cotangents_at=cotangents_at,
            count=len(table.offset),
            half_offset=(table.offset / 2).astype(np.float32),
            half_factor=(table.factor / 2).astype(np.float32),
            weight=table.weight.astype(np.int64),
            feature=table.feature.astype(np.int64),
            cosine=vectors(len(table.offset), lanes),
            sine=vectors(len(table.offset), lanes),
        )


@kernel
def evaluate_angles(angles: Angles, weights: Pointer, features: Pointer) -> None:
    """A cosine and its sine may both have the wrong sign, which changes only the state's global phase."""
    for k in range(angles.count):
        scale = angles.half_factor[k] * weights[angles.weight[k]]
        half = features[angles.feature[k]] * scale + angles.half_offset[k]
        angles.cosine[k], angles.sine[k] = cosine_and_sine(half)


@inline_kernel
def full_turn(angles: Angles, k: int) -> tuple[Vector, Vector]:
    """The cosine and sine of the whole angle."""
    return doubled(angles.cosine[k], angles.sine[k])


@inline_kernel
def add_gradient(
    angles: Angles, k: int, gradient: Vector, weights: Pointer, features: Pointer, gradients: Pointer
) -> None:
    """Adds the gradient for angle k to those of its weight and its feature."""
    scaled = gradient * (angles.half_factor[k] + angles.half_factor[k])
    gradients[angles.weight[k]] += scaled * features[angles.feature[k]]
    if angles.cotangents_at and angles.feature[k]:
        features[angles.cotangents_at + angles.feature[k]] += scaled * weights[angles.weight[k]]


class Wiring(NamedTuple):
    """Where a circuit's weights and features, numbered as in `AngleTable`, lie among those of a whole network.

    `differentiated` says which features need a cotangent.
    """

    weights: np.ndarray
    features: np.ndarray
    differentiated: np.ndarray
    cotangents_at: int

    def angles(self, table: AngleTable, lanes: int = LANES) -> Angles:
        weights, features = self.weights[table.weight.astype(int)], self.features[table.feature.astype(int)]
        cotangents_at = self.cotangents_at if self.differentiated.any() else 0
        return Angles(table._replace(weight=weights, feature=features), cotangents_at, lanes)

    def needs_gradient(self, weight: Any, feature: Any) -> Any:
        return (weight > 0) | self.differentiated[feature]
