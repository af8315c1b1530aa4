"""A model as the kernels know it: a list of stages over one flat array of weights.

Each stage reads the results of the one before it, and the first reads the inputs. `Select` points the next stage at
any earlier values, which makes the list a graph: it stands for slices, concatenation and branches.

Entry 0 of the weights is the constant 1, so a position of 0 means that a stage lacks those weights. Stages that
name the same position share their weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.simulator.density import NoisyCircuit


class Select(NamedTuple):
    """Hands on earlier values. They are numbered from 0: the inputs, then the results of every other kind of stage."""

    numbers: Sequence[int]


class Dense(NamedTuple):
    """A fully connected layer, without its activation."""

    units: int
    kernel_at: int
    bias_at: int


class Elementwise(NamedTuple):
    """One of `elementwise.FUNCTIONS`, applied to each value. Some take a `constant`, such as leaky ReLU's alpha."""

    function: str
    constant: float = 0.0


class Add(NamedTuple):
    """Adds the second half of the values to the first."""


class Multiply(NamedTuple):
    """Multiplies the first half of the values by the second."""


class Normalize(NamedTuple):
    """Gives each sample's values a mean of 0 and a variance of 1. `epsilon` is added to the variance."""

    epsilon: float


class ScaleAndShift(NamedTuple):
    """A scale and a bias of its own for each value."""

    scale_at: int
    bias_at: int


class SharedFactor(NamedTuple):
    """One factor, given by its logarithm, for `units` values. A further value is added to them all."""

    units: int
    scale_at: int
    bias_at: int


class Circuit(NamedTuple):
    """`weights` gives the position of each weight as `AngleTable` numbers them.

    With `noisy`, those circuits run in this one's place, and `shots` samples their values. A model's circuits are
    either all noisy or all exact.
    """

    circuit: VariationalCircuit | None
    weights: np.ndarray
    noisy: Sequence[NoisyCircuit] = ()
    shots: int | None = None


Stage = Select | Dense | Elementwise | Add | Multiply | Normalize | ScaleAndShift | SharedFactor | Circuit


def count_results(stage: Stage, inputs: int) -> int:
    """How many values the stage hands on, if it is given `inputs`."""
    match stage:
        case Select():
            return len(stage.numbers)
        case Dense() | SharedFactor():
            return stage.units
        case Add() | Multiply():
            return inputs // 2
        case Circuit():
            return len(stage.circuit.observables if stage.circuit else stage.noisy[0].values)
    return inputs
