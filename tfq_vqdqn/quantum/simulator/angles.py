"""Rotation angles from weights and features, and their gradients back to both."""

from typing import Any, NamedTuple

import numpy as np

from tfq_vqdqn.quantum.circuits.variational import AngleTable
from tfq_vqdqn.quantum.simulator.functions import cosine_and_sine, doubled
from tfq_vqdqn.quantum.simulator.lanes import Pointer, Vector, vectors
from tfq_vqdqn.quantum.simulator.native import Struct, inline_kernel, kernel


class Angles(Struct):
    """An `AngleTable`, with the cosine and sine of each half angle for the current block.

    The slope of feature k is added to entry `cotangents_at` + k of the features; with a `cotangents_at` of 0, nowhere.
    """

    def __init__(self, table: AngleTable, cotangents_at: int) -> None:
        super().__init__(
            cotangents_at=cotangents_at,
            count=len(table.offset),
            half_offset=(table.offset / 2).astype(np.float32),
            half_factor=(table.factor / 2).astype(np.float32),
            weight=table.weight.astype(np.int64),
            feature=table.feature.astype(np.int64),
            cosine=vectors(len(table.offset)),
            sine=vectors(len(table.offset)),
        )


@kernel
def evaluate_angles(angles: Angles, weights: Pointer, features: Pointer) -> None:
    """Both results may have the wrong sign together, which is only a global phase."""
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
    angles: Angles, k: int, slope: Vector, weights: Pointer, features: Pointer, gradients: Pointer
) -> None:
    scaled = slope * (angles.half_factor[k] + angles.half_factor[k])
    gradients[angles.weight[k]] += scaled * features[angles.feature[k]]
    if angles.cotangents_at and angles.feature[k]:
        features[angles.cotangents_at + angles.feature[k]] += scaled * weights[angles.weight[k]]


class Wiring(NamedTuple):
    """Where a circuit's weights and features, numbered as in `AngleTable`, lie among those of a whole network.

    `sloped` says which features need a slope.
    """

    weights: np.ndarray
    features: np.ndarray
    sloped: np.ndarray
    cotangents_at: int

    def angles(self, table: AngleTable) -> Angles:
        placed = table._replace(weight=self.weights[table.weight.astype(int)])
        return Angles(
            placed._replace(feature=self.features[table.feature.astype(int)]),
            self.cotangents_at * bool(self.sloped.any()),
        )

    def needs_slope(self, weight: Any, feature: Any) -> Any:
        return (weight > 0) | self.sloped[feature]
