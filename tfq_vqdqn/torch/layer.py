"""A circuit as a PyTorch module."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from tfq_vqdqn.quantum.function import QuantumFunction
from tfq_vqdqn.quantum.initial_weights import initial_weights
from tfq_vqdqn.torch.autograd import evaluate

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class CircuitLayer(torch.nn.Module):
    """Features in, expectation values out, for any PyTorch model.

        x, a = sympy.symbols("x a")
        q = cirq.LineQubit(0)
        layer = vq.torch.CircuitLayer(cirq.Circuit(cirq.rx(x)(q), cirq.ry(a)(q)), ["Z0", "X0"], inputs=[x])
        model = torch.nn.Sequential(torch.nn.Linear(4, 1), layer, torch.nn.Linear(2, 3))

    It maps (..., inputs) to (..., observables). The circuit runs on the CPU in single precision, and its values
    come back with the dtype and on the device of the features. There are no second derivatives.

    Args:
        circuit: A Cirq circuit, a Qiskit circuit or OpenQASM text. Every symbol that is not an input is a weight.
        observables: One for each output, as for `vq.QuantumFunction`.
        inputs: The symbols that take features: a list in the features' order, or {symbol: feature number}.
            With none, call the layer without an argument.
        init_spread: The standard deviation of the starting angles.
        seed: Seeds the starting angles. With None they follow `torch.manual_seed`.
        device: A `vq.Device`, for noise and shots. To move the layer to a GPU, use `to` as for any module.

    Attributes:
        angles: The trainable parameter, with one entry for each of `function.weight_names`.
        function: The `vq.QuantumFunction` that is run.

    Raises:
        ValueError: If the circuit cannot be simulated, is too large, or does not fit the device.
    """

    def __init__(
        self,
        circuit: Any,
        observables: Any = (),
        inputs: Iterable[Any] | Mapping[Any, int] = (),
        *,
        init_spread: float = 1.0,
        seed: int | None = None,
        device: "Device | None" = None,
    ) -> None:
        super().__init__()
        self.function = QuantumFunction(circuit, observables, inputs, device)
        self.in_features, self.out_features = self.function.input_count, self.function.output_count
        self.init_spread = init_spread
        self.angles = torch.nn.Parameter(torch.empty(len(self.function.weight_names)))
        self.reset_parameters(seed)

    def reset_parameters(self, seed: int | None = None) -> None:
        """Draws new starting angles."""
        if seed is None:
            seed = int(torch.randint(2**31, ()))
        with torch.no_grad():
            self.angles.copy_(torch.from_numpy(initial_weights(self.function, self.init_spread, seed)))

    def forward(self, x: torch.Tensor | None = None) -> torch.Tensor:
        if x is None:
            x = self.angles.new_empty(0)
        elif not (x.is_floating_point() or x.is_complex()):
            x = x.to(self.angles.dtype)
        return evaluate(self.function, self.angles, x)

    def extra_repr(self) -> str:
        return repr(self.function)
