"""Linear, a circuit, Linear in PyTorch: `torch_layers.py 4,8,12 LAYER,...` times an Adam step and one action.

Each of the circuit's five layers has RX(x), RY and RZ on every qubit and a ring of CZ, and Z is read on every qubit.
All contenders get the same weights and batch. Each imports its own library, as no environment has them all.
"""

import json
import sys
import time
from functools import partial

import numpy as np
import torch
from common import timed

LAYERS, BATCH = 5, 32


def gates(n, x, angles):
    """The circuit, as (name, qubits, angle)."""
    for depth in range(LAYERS):
        for k in range(n):
            yield from [("rx", [k], x[k]), ("ry", [k], angles[depth][k][0]), ("rz", [k], angles[depth][k][1])]
        yield from (("cz", [k, (k + 1) % n], None) for k in range(n))


def qiskit_circuit(n):
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector
    from qiskit.quantum_info import SparsePauliOp

    circuit, x, angles = QuantumCircuit(n), ParameterVector("x", n), ParameterVector("w", LAYERS * n * 2)
    for name, qubits, angle in gates(n, x, np.reshape(angles, (LAYERS, n, 2))):
        getattr(circuit, name)(*([] if angle is None else [angle]), *qubits)
    return circuit, [SparsePauliOp.from_sparse_list([("Z", [k], 1)], n) for k in range(n)], x, angles


def circuit_layer(n):
    import tfq_vqdqn as vq

    return vq.torch.CircuitLayer(*qiskit_circuit(n)[:3])


def pennylane(device, n, accelerated=False):
    import pennylane as qml

    @qml.qnode(qml.device(device, wires=n), diff_method="backprop" if device == "default.qubit" else "adjoint")
    def qnode(inputs, angles):
        for depth in range(LAYERS):
            for k in range(n):
                qml.RX(inputs[..., k], k)
                qml.RY(angles[depth, k, 0], k)
                qml.RZ(angles[depth, k, 1], k)
            for k in range(n):
                qml.CZ([k, (k + 1) % n])
        return [qml.expval(qml.Z(k)) for k in range(n)]

    if accelerated:
        import tfq_vqdqn as vq

        qnode = vq.torch.accelerate(qnode)
    return Wrapped(n, lambda x, angles: torch.stack(qnode(x, angles), -1).float())


def qiskit_ml(n):
    from qiskit_machine_learning.connectors import TorchConnector
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    circuit, observables, x, angles = qiskit_circuit(n)
    options = {"input_params": x, "weight_params": angles, "input_gradients": True, "default_precision": 0.0}
    return TorchConnector(EstimatorQNN(circuit=circuit, observables=observables, **options))


def z_signs(n):
    return (1 - 2 * (np.arange(2**n)[:, None] >> np.arange(n)[::-1] & 1)).astype("f4")


def torchquantum(n):
    import torchquantum as tq

    signs = torch.tensor(z_signs(n))

    def run(x, angles):
        device = tq.QuantumDevice(n, bsz=len(x))
        for name, qubits, angle in gates(n, x.T, angles[..., None]):
            getattr(tq.functional, name)(device, qubits, params=angle)
        return device.get_states_1d().abs().square() @ signs

    return Wrapped(n, run)


def tensorcircuit(n):
    import jax
    import tensorcircuit as tc

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    tc.set_backend("jax")
    tc.set_contractor("plain-experimental")

    def run(x, angles):
        def layer(state, angles):
            circuit = tc.Circuit(n, inputs=state)
            for k in range(n):
                circuit.rx(k, theta=x[k])
                circuit.ry(k, theta=angles[k, 0])
                circuit.rz(k, theta=angles[k, 1])
            for k in range(n):
                circuit.cz(k, (k + 1) % n)
            return circuit.state(), None

        state, _ = jax.lax.scan(layer, tc.Circuit(n).state(), angles)
        return (state.real**2 + state.imag**2) @ z_signs(n)

    return tc.torchnn.TorchLayer(run, [LAYERS, n, 2])


class Wrapped(torch.nn.Module):
    def __init__(self, n, function):
        super().__init__()
        self.function, self.angles = function, torch.nn.Parameter(torch.empty(LAYERS, n, 2))

    def forward(self, x):
        return self.function(x, self.angles)


CONTENDERS = {
    "none": lambda n: torch.nn.Identity(),
    "layer": circuit_layer,
    "accelerated": partial(pennylane, "default.qubit", accelerated=True),
    "default.qubit": partial(pennylane, "default.qubit"),
    "lightning.qubit": partial(pennylane, "lightning.qubit"),
    "qiskit-ml": qiskit_ml,
    "torchquantum": torchquantum,
    "tensorcircuit": tensorcircuit,
}


def measure(name, n):
    model = torch.nn.Sequential(torch.nn.Linear(n, n), CONTENDERS[name](n), torch.nn.Linear(n, 2))
    for number, module in enumerate(model):
        torch.manual_seed(number)
        for parameter in module.parameters():
            torch.nn.init.uniform_(parameter, -1, 1)
    # Parameter shift takes minutes for a batch. Qiskit's step is timed on one sample, and so is a lower bound.
    batch = 1 if name == "qiskit-ml" else BATCH
    x, targets = torch.randn(BATCH, n)[:batch], torch.randn(BATCH, 2)[:batch]
    optimizer, observation = torch.optim.Adam(model.parameters()), x[:1]
    if name in ("accelerated", "default.qubit", "lightning.qubit"):
        observation = x[0]  # PennyLane is faster without a batch axis

    def act(i=0):
        with torch.no_grad():
            return model(observation)

    def step(i=0):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), targets).backward()
        optimizer.step()

    row = {"name": name, "qubits": n, "batch": batch, "values": act().ravel().tolist()}
    start = time.perf_counter()
    step()
    first_step = time.perf_counter() - start
    row["gradient"] = torch.cat([parameter.grad.ravel() for parameter in model.parameters()]).tolist()
    for _ in range(2 * (name == "accelerated")):  # it records a call that recurs
        step(), act()
    row["step_us"] = 1e6 * (first_step if name == "qiskit-ml" else timed(step, budget_s=0.8)[0])
    row["action_us"] = 1e6 * timed(act, budget_s=0.5)[0]
    return row


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps([measure(name, int(n)) for name in sys.argv[2].split(",") for n in sys.argv[1].split(",")]))
