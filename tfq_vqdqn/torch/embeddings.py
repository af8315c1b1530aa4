"""PennyLane's amplitude embedding as rotations, and the checks that its embeddings make on their features."""

import inspect
from functools import cache

import numpy as np
import torch
from scipy.linalg import hadamard

# A gate's PennyLane name, its wires, and its angle if it is a rotation.
type Gate = tuple[str, tuple[object, ...], torch.Tensor | None]


def explain_read(tensor: torch.Tensor) -> torch.Tensor | None:
    """If an embedding is turning this tensor into an array only to check it, that check; otherwise None."""
    callers, frame = set(), inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith("pennylane."):
            callers.add(frame.f_code.co_qualname.partition(".")[0])
        frame = frame.f_back
    if {"StatePrep", "allclose"} <= callers:  # the tensor holds norms
        return ((tensor - 1).abs() <= 1e-5 + 1e-10).all()
    if "BasisState" in callers and tensor.ndim == 1:
        return (tensor * (tensor - 1) == 0).all()
    return None


def as_mixture(state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Vectors, along a new first axis, and weights with which their measurements add up to those of `state`.

    Rotations prepare only unit vectors, and their angles have no gradient where amplitudes are zero. But every
    measurement f is quadratic in the state, so f(v) = (f(v + u) + f(v - u)) / 2 - f(u) for any constant u. Where
    a gradient is needed, u is chosen to keep all three vectors far from zero in every entry.
    """
    if not (state.requires_grad and torch.is_grad_enabled()):
        return state[None], state.abs().square().sum(-1)[None]
    fixed = state.detach()
    sizes = fixed.abs()
    typical = sizes.square().mean(-1, keepdim=True).sqrt().clamp(min=1e-6)
    directions = torch.where(sizes > 0, fixed, 1.0) / torch.where(sizes > 0, sizes, 1.0)
    offset = directions * (sizes + typical)
    vectors = torch.stack([state + offset, state - offset, offset])
    norms = vectors.abs().square().sum(-1)
    return vectors, torch.stack([norms[0] / 2, norms[1] / 2, -norms[2]])


def preparation(state: torch.Tensor, wires: list[object]) -> list[Gate]:
    """Gates that take |0...0> to each normalised vector on the last axis, after Möttönen et al. (2005)."""
    level = state.abs() if state.is_complex() else state
    phases = state.angle() if state.is_complex() else None
    gates: list[Gate] = []
    for count in range(len(wires), 0, -1):  # from the leaves of a binary tree of norms to its root
        left, right = level[..., 0::2], level[..., 1::2]
        turns = _uniformly_controlled("RY", 2 * torch.atan2(right, left), wires[:count])
        level = (left.square() + right.square()).sqrt()
        if phases is not None:
            turns += _uniformly_controlled("RZ", phases[..., 1::2] - phases[..., 0::2], wires[:count])
            phases = (phases[..., 0::2] + phases[..., 1::2]) / 2
        gates = turns + gates
    return gates


def _uniformly_controlled(name: str, angles: torch.Tensor, wires: list[object]) -> list[Gate]:
    """Turns the last wire by angles[..., k] where the other wires spell k."""
    *controls, target = wires
    transformed = angles @ torch.tensor(_gray_code_transform(len(controls)), device=angles.device)
    gates: list[Gate] = []
    for step, angle in enumerate(transformed.unbind(-1), 1):
        gates.append((name, (target,), angle))
        if controls:
            changed_bit = min((step & -step).bit_length(), len(controls))
            gates.append(("CNOT", (controls[-changed_bit], target), None))
    return gates


@cache
def _gray_code_transform(controls: int) -> np.ndarray:
    steps = np.arange(2**controls)
    return hadamard(2**controls)[:, steps ^ (steps >> 1)] / 2**controls
