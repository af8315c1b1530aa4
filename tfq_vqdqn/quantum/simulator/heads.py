"""The last layers of `models/heads.py` on a block of samples, forwards and backwards."""

from typing import Any

import numpy as np

from tfq_vqdqn.quantum.simulator.lanes import Pointer, Vector, splat
from tfq_vqdqn.quantum.simulator.native import inline_kernel


@inline_kernel
def scale_forward(stage: Any, weights: Pointer, values: Pointer) -> None:
    for k in range(stage.units):
        scale = weights[stage.kernel_at + k] if stage.kernel_at else 1
        bias = weights[stage.bias_at + k] if stage.bias_at else 0
        values[stage.target + k] = values[stage.source + k] * scale + bias


@inline_kernel
def scale_backward(stage: Any, weights: Pointer, values: Pointer, cotangents: Pointer, gradients: Pointer) -> None:
    for k in range(stage.units):
        cotangent = cotangents[stage.target + k]
        if stage.bias_at:
            gradients[stage.bias_at + k] += cotangent
        if stage.kernel_at:
            gradients[stage.kernel_at + k] += cotangent * values[stage.source + k]
            cotangent *= weights[stage.kernel_at + k]
        cotangents[stage.source + k] += cotangent


@inline_kernel
def _factors(stage: Any, weights: Pointer) -> tuple[float, float]:
    """The factors of the shared term and of each action's term. The dueling form has one more input than outputs."""
    whole = np.exp(weights[stage.kernel_at])
    return whole, whole * np.exp(weights[stage.kernel_at + 1]) if stage.inputs > stage.units else whole


@inline_kernel
def _term(stage: Any, weights: Pointer, values: Pointer, k: int) -> Vector:
    value = values[stage.source + k] if k < stage.inputs else splat(0)
    return value + (weights[stage.bias_at + k] if stage.bias_at else 0)


@inline_kernel
def shared_forward(stage: Any, weights: Pointer, values: Pointer) -> None:
    whole, own = _factors(stage, weights)
    shared = _term(stage, weights, values, stage.units) * whole
    for k in range(stage.units):
        values[stage.target + k] = shared + _term(stage, weights, values, k) * own


@inline_kernel
def shared_backward(stage: Any, weights: Pointer, values: Pointer, cotangents: Pointer, gradients: Pointer) -> None:
    whole, own = _factors(stage, weights)
    total = splat(0)
    for k in range(stage.units):
        cotangent = cotangents[stage.target + k]
        total += cotangent
        gradients[stage.kernel_at] += cotangent * values[stage.target + k]
        cotangents[stage.source + k] += cotangent * own
        if stage.inputs > stage.units:
            gradients[stage.kernel_at + 1] += cotangent * own * _term(stage, weights, values, k)
        if stage.bias_at:
            gradients[stage.bias_at + k] += cotangent * own
    if stage.inputs > stage.units:
        cotangents[stage.source + stage.units] += total * whole
    if stage.bias_at:
        gradients[stage.bias_at + stage.units] += total * whole
