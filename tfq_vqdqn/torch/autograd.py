"""Makes a function of NumPy arrays, with its vector-Jacobian product, an operation of PyTorch's autograd."""

from typing import Any, Protocol

import numpy as np
import torch


class Differentiable(Protocol):
    """What a `QuantumFunction` offers."""

    def __call__(self, weights: Any, x: Any, /) -> np.ndarray: ...

    def vjp(self, weights: Any, x: Any, cotangent: Any, *, input_gradients: bool) -> tuple[np.ndarray, np.ndarray]: ...


def evaluate(function: Differentiable, weights: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """`function(weights, x)`, computed on the CPU and returned with the dtype and device of `x`."""
    if torch.is_grad_enabled() and (weights.requires_grad or x.requires_grad):
        return _Values.apply(function, weights, x)
    return _values(function, weights, x)


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:  # which NumPy lacks
        tensor = tensor.float()
    return tensor.numpy(force=True)


def _values(function: Differentiable, weights: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(function(_as_array(weights), _as_array(x))).to(x)


def _gradients(
    function: Differentiable, weights: torch.Tensor, x: torch.Tensor, cotangent: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    arrays = _as_array(weights), _as_array(x), _as_array(cotangent)
    d_weights, d_x = function.vjp(*arrays, input_gradients=x.requires_grad)
    return torch.from_numpy(d_weights).to(weights), torch.from_numpy(d_x).to(x)


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Differentiable, weights: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        context.function = function
        context.save_for_backward(weights, x)
        return _values(function, weights, x)

    @staticmethod
    def backward(context: Any, cotangent: torch.Tensor) -> Any:
        weights, x = context.saved_tensors
        differentiate = _Gradients.apply if torch.is_grad_enabled() else _gradients
        return None, *differentiate(context.function, weights, x, cotangent)


class _Gradients(torch.autograd.Function):
    """Under `create_graph=True`, keeps a second derivative from silently being zero."""

    @staticmethod
    def forward(context: Any, *arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return _gradients(*arguments)

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor) -> Any:
        raise ValueError("a circuit has no second derivatives here")
