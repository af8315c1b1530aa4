"""Runs a PennyLane QNode on this package's simulator.

Running the quantum function and decomposing its templates takes far longer than simulating them. So a call that
has been seen before is recorded, and later ones replay its tensor arithmetic and skip the Python. A replay is used
only if the `Snapshot` of all that the function can read is unchanged, and every test that the function made on a
tensor has the same outcome. In every other case the function runs again.
"""

import copy
from dataclasses import dataclass, field
from typing import Any

import pennylane as qml
import torch

from tfq_vqdqn.torch.autograd import evaluate
from tfq_vqdqn.torch.embeddings import explain_read
from tfq_vqdqn.torch.recording import Recorder, Replay
from tfq_vqdqn.torch.snapshot import Opaque, Snapshot
from tfq_vqdqn.torch.tapes import Simulated, Structure, refusal, simulated, split_tape

_NOISELESS_DEVICES = {"default.qubit", "default.mixed", "lightning.qubit", "lightning.gpu", "lightning.kokkos"}
_MOST_SNAPSHOTS = 64
_MOST_BRANCHES = 4
_NO_WEIGHTS = torch.zeros(0)


def accelerate(qnode: qml.QNode) -> qml.QNode:
    """A faster form of a PennyLane QNode, with the same values, gradients and shapes under PyTorch.

        @vq.torch.accelerate
        @qml.qnode(qml.device("default.qubit", wires=4))
        def circuit(inputs, weights):
            qml.AngleEmbedding(inputs, range(4))
            qml.StronglyEntanglingLayers(weights, range(4))
            return [qml.expval(qml.Z(wire)) for wire in range(4)]

        layer = qml.qnn.TorchLayer(circuit, {"weights": (5, 4, 3)})

    It covers `qml.expval` and `qml.probs`, the gates and templates that PennyLane can decompose, and the angle,
    basis and amplitude embeddings. Results are computed in single precision, whatever their dtype, and have first
    derivatives only.

    Args:
        qnode: A QNode on a noiseless simulator, without shots or transforms. It is not changed.

    Returns:
        A QNode. Its `slow_because` is None while calls can skip the Python function. Otherwise it says why the
        latest call could not, such as `np.arctan` on a tensor, or a random number; the results are still right.

    Raises:
        ValueError: Here or in a call, with the name of whatever is not supported.
    """
    if not isinstance(qnode, qml.QNode):
        raise ValueError(f"accelerate takes a QNode, got {qnode!r:.80}: put it above @qml.qnode(...)")
    _check_settings(qnode)
    return AcceleratedQNode(qnode)


@dataclass
class _Circuit:
    """What a call of the quantum function gave, apart from its tensors."""

    structure: Structure
    containers: Any  # the lists, tuples and dicts around the measurements
    has_tensors: bool


@dataclass
class _Recordings:
    """What is known about the calls that have one snapshot."""

    branches: list[tuple[Replay, _Circuit, Simulated]] = field(default_factory=list)
    failure: str | None = None


class _Cache(dict[Any, _Recordings]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, ()  # a copy starts empty


class AcceleratedQNode(qml.QNode):
    """What `accelerate` returns. As it is a QNode, `qml.draw`, `qml.specs` and `qml.qnn.TorchLayer` take it."""

    def __init__(self, qnode: qml.QNode) -> None:
        self.__dict__.update(vars(copy.copy(qnode)))
        self.slow_because: str | None = None
        self._recordings = _Cache()
        self._attribute_names: list[str] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _check_settings(self)
        try:
            snapshot = Snapshot((self.func, args, kwargs), self._attribute_names)
        except Opaque as error:
            self.slow_because = str(error)
            return self._run(args, kwargs)

        modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
        key = snapshot.key, modes, torch.get_default_dtype(), self.device.wires
        recordings = self._recordings.get(key)
        if recordings is None:  # recording is worth its cost only for a call that recurs
            if len(self._recordings) >= _MOST_SNAPSHOTS:
                self._recordings.clear()
            self._recordings[key] = _Recordings()
            self.slow_because = "its shapes, or values that are not tensors, are new"
            return self._run(args, kwargs)

        for replay, circuit, simulation in recordings.branches:
            tensors = replay(snapshot.tensors)
            if tensors is not None:
                self.slow_because = None
                return self._results(circuit, simulation, tensors)
        if len(recordings.branches) >= _MOST_BRANCHES:
            recordings.failure = f"it takes more than {_MOST_BRANCHES} paths, by the values of its tensors"
        if recordings.failure:
            self.slow_because = recordings.failure
            return self._run(args, kwargs)
        return self._record(args, kwargs, snapshot, recordings)

    def _run(self, args: Any, kwargs: Any) -> Any:
        circuit, tensors = self._build(args, kwargs)
        return self._results(circuit, simulated(circuit.structure), tensors)

    def _record(self, args: Any, kwargs: Any, snapshot: Snapshot, recordings: _Recordings) -> Any:
        recorder = Recorder(snapshot.tensors, snapshot.code, explain_read)
        circuit, tensors = recorder.run(lambda: self._build(args, kwargs))
        simulation = simulated(circuit.structure)
        try:
            unchanged = snapshot.same_as(Snapshot((self.func, args, kwargs), self._attribute_names))
        except Opaque:
            unchanged = False
        with torch.inference_mode(False):  # its index tensors must be fit for autograd later
            replay = recorder.replay_of(tensors)
        if replay and unchanged:
            recordings.branches.append((replay, circuit, simulation))
        else:
            recordings.failure = recorder.failure or "it changes something outside itself"
        self.slow_because = recordings.failure
        return self._results(circuit, simulation, tensors)

    def _build(self, args: Any, kwargs: Any) -> tuple[_Circuit, list[torch.Tensor]]:
        """Runs the quantum function."""
        with qml.queuing.AnnotatedQueue() as queue:
            returned = self.func(*args, **kwargs)
        tape = qml.tape.QuantumScript.from_queue(queue)
        leaves, containers = qml.pytrees.flatten(returned, is_leaf=_is_measurement)
        if not leaves or list(map(id, leaves)) != list(map(id, tape.measurements)):
            raise refusal(f"the result {returned!r:.80}", "return all measurements in order, in lists, tuples or dicts")
        has_tensors = qml.math.get_interface(*tape.get_parameters(trainable_only=False)) == "torch"
        structure, tensors = split_tape(tape, self.device.wires)
        return _Circuit(structure, containers, has_tensors), tensors

    def _results(self, circuit: _Circuit, simulation: Simulated, tensors: list[torch.Tensor]) -> Any:
        angles, *mixture_weights = tensors
        values = evaluate(simulation, _NO_WEIGHTS, angles)
        for weights in mixture_weights:
            values = (weights[..., None].to(values) * values).sum(0)
        if any(simulation.is_probability):
            parts = zip(values.split(simulation.sizes, -1), simulation.is_probability, strict=True)
            results = [_non_negative(part) if is_probability else part.squeeze(-1) for part, is_probability in parts]
        else:
            results = list(values.unbind(-1))
        if not circuit.has_tensors and self.interface == "auto":  # PennyLane then answers in NumPy
            results = [result.numpy()[()] for result in results]
        elif self.device.name.startswith("lightning"):  # whose single numbers start as Python floats
            results = [result if result.ndim else result.to(torch.get_default_dtype()) for result in results]
        return qml.pytrees.unflatten(results, circuit.containers)


def _non_negative(probabilities: torch.Tensor) -> torch.Tensor:
    """Removes rounding errors below zero, and keeps the gradient."""
    return probabilities - probabilities.detach().clamp(max=0)


def _is_measurement(value: Any) -> bool:
    return isinstance(value, qml.measurements.MeasurementProcess)


def _check_settings(qnode: qml.QNode) -> None:
    if qnode.shots:
        raise refusal("shots", "for sampled values, give vq.torch.CircuitLayer a vq.Device")
    if qnode.compile_pipeline:
        raise refusal(f"the transform {qnode.compile_pipeline[0]!r}", "remove it, or call the QNode itself")
    if qnode.device.name not in _NOISELESS_DEVICES or getattr(qnode.device, "readout_err", None):
        raise refusal(f"the device {qnode.device.name}, or its noise", "use default.qubit")
    if qnode.interface not in ("auto", "torch"):
        raise refusal(f"the interface {qnode.interface}", 'use interface="torch"')
