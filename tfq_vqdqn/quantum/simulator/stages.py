"""A model as the kernels know it: a chain of stages, with at most one circuit, over one flat array of weights.

Entry 0 of the weights is the constant 1, so a position of 0 means that a stage lacks those weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.simulator.density import NoisyCircuit


class Dense(NamedTuple):
    units: int
    activation: str
    kernel_at: int
    bias_at: int


class ScaleAndShift(NamedTuple):
    """A factor and a term of its own for each value."""

    scale_at: int
    bias_at: int


class SharedFactor(NamedTuple):
    """One factor, given by its logarithm, for `units` values. A further value is added to them all."""

    units: int
    scale_at: int
    bias_at: int


class Circuit(NamedTuple):
    """`weights` gives the position of each weight as `AngleTable` numbers them.

    With `noisy`, those circuits run in this one's place, and `shots` samples their values.
    """

    circuit: VariationalCircuit | None
    weights: np.ndarray
    noisy: Sequence[NoisyCircuit] = ()
    shots: int | None = None


Stage = Dense | ScaleAndShift | SharedFactor | Circuit
