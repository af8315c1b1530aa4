"""`vq.torch.accelerate`, against PennyLane itself."""

import copy
import dataclasses
import gc
import itertools
import random
import sys
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfq_vqdqn as vq

if sys.version_info < (3, 13):
    pytest.skip("TensorFlow Quantum's environment has no PyTorch", allow_module_level=True)

import pennylane as qml
import torch

REPLAYED = 3  # the first call runs, the second is recorded, and the third is replayed


def qnode(function, wires=3, device="default.qubit", **options):
    return qml.QNode(function, qml.device(device, wires=wires), **options)


def tensor(*shape, seed=0, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(seed).uniform(-1, 1, shape), dtype=dtype, requires_grad=True)


def assert_same(fast, slow, *args, also=(), **kwargs):
    """In containers, shapes, values, and gradients for the tensors among the arguments and in `also`."""
    found, found_containers = qml.pytrees.flatten(fast(*args, **kwargs))
    expected, containers = qml.pytrees.flatten(slow(*args, **kwargs))
    assert found_containers == containers
    for one, other in zip(found, expected, strict=True):
        assert isinstance(one, torch.Tensor) == isinstance(other, torch.Tensor) and one.shape == other.shape
        np.testing.assert_allclose(qml.math.toarray(one), qml.math.toarray(other), atol=2e-5)
    trained = [arg for arg in [*args, *kwargs.values(), *also] if isinstance(arg, torch.Tensor) and arg.requires_grad]
    if any(getattr(result, "requires_grad", False) for result in expected):
        cotangents = [tensor(*result.shape, seed=k).detach() for k, result in enumerate(expected)]
        losses = (sum((r * c).sum() for r, c in zip(results, cotangents, strict=True)) for results in (found, expected))
        gradients = (torch.autograd.grad(loss, trained, materialize_grads=True) for loss in losses)
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def replaying(slow, *args, **kwargs):
    fast = vq.torch.accelerate(slow)
    for _ in range(REPLAYED):
        fast(*args, **kwargs)
    return fast


ANGLES = [
    lambda x, w, i: w[i],
    lambda x, w, i: x[..., i % 3],
    lambda x, w, i: np.pi * x[..., i % 3] * w[i] - 0.3,
    lambda x, w, i: torch.arctan(x)[..., i % 3] / (2 + w[i] ** 2),
    lambda x, w, i: (x @ w[:3]).tanh() + w.sum(),
    lambda x, w, i: w.reshape(2, -1).T.flatten()[i].float().double(),
    lambda x, w, i: w[i].detach() * w[0] + torch.tensor([0.1, 0.2])[i % 2],
    lambda x, w, i: w[i] if w[0] > 0 else -2 * w[i],
    lambda x, w, i: 0.1 * i,
]
GATES = [
    *(lambda a, wires, gate=gate: gate(a, wires[0]) for gate in (qml.RX, qml.RY, qml.RZ, qml.PhaseShift)),
    *(
        lambda a, wires, gate=gate: gate(a, wires[:2])
        for gate in (qml.CRX, qml.CRY, qml.IsingXX, qml.IsingZZ, qml.ControlledPhaseShift, qml.SingleExcitation)
    ),
    *(lambda a, wires, gate=gate: gate(wires[0]) for gate in (qml.H, qml.S, qml.T, qml.SX, qml.Y)),
    *(lambda a, wires, gate=gate: gate(wires[:2]) for gate in (qml.CNOT, qml.CZ, qml.CY, qml.SWAP, qml.ISWAP)),
    lambda a, wires: qml.Toffoli(wires),
    lambda a, wires: qml.Rot(a, 0.4, -a, wires[0]),
    lambda a, wires: qml.U3(a, a, a, wires[0]),
    lambda a, wires: qml.MultiRZ(a, wires),
    lambda a, wires: qml.PauliRot(a, "XYZ", wires),
    lambda a, wires: qml.adjoint(qml.RY(a, wires[0])),
    lambda a, wires: qml.ctrl(qml.PhaseShift(a, wires[0]), wires[1:], control_values=[0, 1]),
]
TEMPLATES = [
    lambda x, w, wires: qml.AngleEmbedding(x, wires, rotation="Y"),
    lambda x, w, wires: qml.IQPEmbedding(x, wires),
    lambda x, w, wires: qml.QAOAEmbedding(x, w[None], wires),
    lambda x, w, wires: qml.BasicEntanglerLayers(w.reshape(2, 3), wires),
    lambda x, w, wires: qml.StronglyEntanglingLayers(w.reshape(1, 2, 3), wires[:2]),
    lambda x, w, wires: qml.SimplifiedTwoDesign(w[:3], w[2:].reshape(1, 2, 2), wires),
]
MEASUREMENTS = [
    lambda wires: qml.expval(qml.Z(wires[0])),
    lambda wires: qml.expval(qml.X(wires[0]) @ qml.Y(wires[1])),
    lambda wires: qml.expval(0.5 * qml.Z(wires[0]) - qml.H(wires[1]) + 2 * qml.I(wires[2])),
    lambda wires: qml.expval(qml.Hermitian(np.array([[1, 2j], [-2j, 0]]), wires[0])),
    lambda wires: qml.expval(qml.Projector([1, 0], wires[:2])),
    lambda wires: qml.probs(wires[:2]),
    lambda wires: qml.probs(),
]


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_random_qnodes_match_pennylane(seed):
    rng = random.Random(seed)
    labels = rng.choice([[0, 1, 2], [2, 0, 1], ["b", 7, "a"]])
    steps = [(rng.choice(GATES), rng.choice(ANGLES), rng.randrange(6), rng.sample(labels, 3)) for _ in range(6)]
    template, template_wires = rng.choice(TEMPLATES), rng.sample(labels, 3)
    measured = [(rng.choice(MEASUREMENTS), rng.sample(labels, 3)) for _ in range(rng.randint(1, 3))]
    container = rng.choice([list, tuple, lambda results: results[0] if len(results) == 1 else dict(enumerate(results))])

    def circuit(x, w):
        template(x, w, template_wires)
        for gate, angle, index, wires in steps:
            gate(angle(x, w, index), wires)
        return container([measure(wires) for measure, wires in measured])

    slow, batch = qnode(circuit, labels), rng.choice([(), (1,), (5,)])
    fast = vq.torch.accelerate(slow)
    for call in range(REPLAYED + 1):
        assert_same(fast, slow, tensor(*batch, 3, seed=seed + call), w=tensor(6, seed=seed + call + 9))


def layered(inputs, scales, weights):
    for layer in range(len(weights)):
        for wire in range(3):
            qml.RX(torch.arctan(inputs[..., wire] * scales[layer, wire]), wires=wire)
            qml.Rot(*weights[layer, wire], wires=wire)
        for wire in range(2):
            qml.CNOT([wire, wire + 1])
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def templated(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(2)]


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit"])
def test_a_replay_skips_the_python_and_follows_new_values(device, monkeypatch):
    slow = qnode(layered, device=device)
    fast = replaying(slow, tensor(4, 3), tensor(2, 3), tensor(2, 3, 3))
    arguments = tensor(4, 3, seed=1), tensor(2, 3, seed=2), tensor(2, 3, 3, seed=3)
    assert_same(fast, slow, *arguments)
    monkeypatch.delattr(qml.queuing, "AnnotatedQueue")
    assert len(fast(*arguments)) == 3 and fast.slow_because is None


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_results_have_the_devices_dtypes(device, dtype, batch):
    def circuit(x):
        qml.RX(x, 0)
        return qml.expval(qml.Z(0)), qml.probs(0)

    slow, x = qnode(circuit, device=device), tensor(*batch, dtype=dtype)
    assert [result.dtype for result in vq.torch.accelerate(slow)(x)] == [result.dtype for result in slow(x)]


def test_shapes_may_change_between_calls():
    slow = qnode(templated)
    fast = replaying(slow, tensor(4, 3), tensor(2, 3, 3))
    for batch, layers in [((), 2), ((1,), 2), ((4,), 1), ((4,), 2)]:
        assert_same(fast, slow, tensor(*batch, 3), tensor(layers, 3, 3))


SHIFT = 0.1


class Settings:
    shift = 0.1

    @property
    def doubled(self):
        return 2 * self.shift

    def __call__(self):
        return self.shift


@dataclasses.dataclass
class Options:
    shifts: list


class Scaler(torch.nn.Module):
    factor = 1.0

    def forward(self, x):
        return self.factor * x


def read_global():
    return SHIFT


def changing_state():
    """Pairs of a function that reads some state, and one that changes it."""
    module = sys.modules[__name__]
    plain, nested, called, options = Settings(), types.SimpleNamespace(inner=Settings()), Settings(), Options([0.1])
    array, table, held, scaler, cell = np.array([0.1]), {"a": [0.1]}, torch.tensor(0.1), Scaler(), 0.1

    def rebind():
        nonlocal cell
        cell = 0.9

    return {
        "global": (lambda: SHIFT, lambda patch: patch.setattr(module, "SHIFT", 0.9)),
        "helper's global": (lambda: read_global(), lambda patch: patch.setattr(module, "SHIFT", 0.9)),
        "module attribute": (lambda: module.SHIFT, lambda patch: patch.setattr(module, "SHIFT", 0.9)),
        "helper": (lambda: read_global(), lambda patch: patch.setattr(module, "read_global", lambda: 0.9)),
        "closure": (lambda: cell, lambda patch: rebind()),
        "attribute": (lambda: plain.shift, lambda patch: patch.setattr(plain, "shift", 0.9)),
        "class attribute": (lambda: plain.shift, lambda patch: patch.setattr(Settings, "shift", 0.9)),
        "property": (lambda: nested.inner.doubled, lambda patch: patch.setattr(nested.inner, "shift", 0.9)),
        "getattr": (lambda: getattr(plain, "SHIFT".lower()), lambda patch: patch.setattr(plain, "shift", 0.9)),
        "callable object": (lambda: called(), lambda patch: patch.setattr(called, "shift", 0.9)),
        "dataclass": (lambda: sum(options.shifts), lambda patch: options.shifts.append(0.8)),
        "array": (lambda: array[0], lambda patch: array.fill(0.9)),
        "dict": (lambda: table["a"][0], lambda patch: table["a"].insert(0, 0.9)),
        "tensor": (lambda: held, lambda patch: held.data.fill_(0.9)),
        "tensor's item": (lambda: held.item(), lambda patch: held.fill_(0.9)),
        "submodule": (lambda: scaler(0.1), lambda patch: patch.setattr(scaler, "factor", 9.0)),
    }


@pytest.mark.parametrize("name", changing_state())
def test_state_that_changes_between_calls_is_followed(name, monkeypatch):
    read, change = changing_state()[name]

    def circuit(x):
        qml.RX(x + read(), 0)
        return qml.expval(qml.Z(0))

    slow, x = qnode(circuit), tensor()
    fast = replaying(slow, x)
    assert (fast.slow_because is None) == (name not in ("getattr", "callable object", "tensor's item", "submodule"))
    before = fast(x).item()
    change(monkeypatch)
    assert_same(fast, slow, x)
    assert abs(fast(x).item() - before) > 0.01


GENERATOR, COUNTER, LOG = np.random.default_rng(0), itertools.count(), []


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.random(),
        lambda: np.random.rand(),
        lambda: qml.numpy.random.uniform(),
        lambda: qml.math.random.uniform(like="numpy"),
        lambda: GENERATOR.random(),
        lambda: torch.rand(()),
        lambda: torch.zeros(()).uniform_(),
        lambda: next(COUNTER) % 7,
        lambda: LOG.append(0) or len(LOG) % 7,
    ],
)
def test_random_numbers_and_side_effects_happen_on_every_call(draw):
    def circuit(x):
        qml.RX(x + draw(), 0)
        return qml.expval(qml.Z(0))

    fast = vq.torch.accelerate(qnode(circuit))
    assert len({fast(tensor()).item() for _ in range(5)}) == 5 and fast.slow_because


def in_place(x):
    x = x.clone()
    x[0] = x[1] * 2
    return x[0]


def without_gradient(x):
    with torch.no_grad():
        fixed = x[0] * 2
    return fixed * x[1]


@pytest.mark.parametrize(
    "angle",
    [
        lambda x: x[0] if x[1] > 0 else x[2],
        lambda x: sum(value for value in x if value > 0) + x[0],
        lambda x: x[x.argmax()],
        lambda x: x[: (x > 0).sum()].sum(),
        lambda x: x[x > 0].sum(),
        lambda x: x[0] * float(np.arctan(x.detach().numpy()[1])),
        lambda x: x[0] * torch.tensor([x[1].detach(), x[2].detach()]).sum(),
        lambda x: x[0] * x.data[1],
        lambda x: x[0] * (3 * x[1]).long(),
        lambda x: torch.where(x > 0, x, 2 * x).max(),
        in_place,
        without_gradient,
    ],
)
def test_code_that_depends_on_tensors_values_is_followed(angle):
    def circuit(x):
        qml.RX(angle(x), 0)
        return qml.expval(qml.Z(0))

    slow = qnode(circuit)
    fast = vq.torch.accelerate(slow)
    for seed in range(8):
        assert_same(fast, slow, tensor(3, seed=seed))


@pytest.mark.parametrize("angle", [lambda x: x + x.sqrt().detach(), lambda x: x if x.sqrt() < 1 else -x])
def test_a_value_that_is_only_tested_or_detached_adds_nothing_to_the_gradient(angle):
    def circuit(x):
        qml.RX(1 + angle(x), 0)
        return qml.expval(qml.Z(0))

    slow, zero = qnode(circuit), torch.zeros((), requires_grad=True)
    fast = replaying(slow, zero)
    assert_same(fast, slow, zero)
    assert fast.slow_because is None


def test_a_detached_argument_gets_no_gradient():
    def circuit(x, fixed):
        qml.RX(x * fixed.detach(), 0)
        return qml.expval(qml.Z(0))

    x, fixed = tensor(), tensor(seed=1)
    replaying(qnode(circuit), x, fixed)(x, fixed).backward()
    assert x.grad is not None and fixed.grad is None


def test_garbage_collection_does_not_end_a_recording():
    collections, thresholds = [], gc.get_threshold()
    gc.callbacks.append(lambda phase, info: collections.append(phase))
    gc.set_threshold(50)
    try:
        fast = replaying(qnode(templated), tensor(3), tensor(1, 3, 3))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert collections and fast.slow_because is None and gc.isenabled()


def test_arguments_that_are_not_tensors_are_followed():
    def circuit(weight, bits, gate="RX", shift=0.0):
        for wire, bit in enumerate(bits):
            if bit:
                qml.X(wire)
        {"RX": qml.RX, "RZ": qml.RZ}[gate](weight + shift, 0)
        return qml.probs([0, 1])

    slow = qnode(circuit)
    fast = replaying(slow, tensor(), [0, 1])
    assert_same(fast, slow, tensor(), [1, 0])
    assert_same(fast, slow, tensor(), np.array([1, 1]), shift=0.5)
    assert_same(fast, slow, tensor(), [0, 1], gate="RZ")
    assert_same(fast, slow, 0.3, [0, 1])


def test_one_tensor_given_twice_is_not_confused_with_two():
    def circuit(a, b):
        qml.RX(a - 2 * b, 0)
        return qml.expval(qml.Z(0))

    slow, both = qnode(circuit), tensor()
    assert_same(replaying(slow, both, both), slow, both, tensor(seed=1))


@pytest.mark.parametrize("form", [torch.tensor, lambda bits: torch.tensor(bits).float(), np.array])
def test_basis_embedding(form):
    def circuit(bits, weights):
        qml.BasisEmbedding(bits, [2, 0, 1])
        qml.BasicEntanglerLayers(weights, range(3))
        return qml.probs()

    slow = qnode(circuit)
    fast = replaying(slow, form([0, 0, 1]), tensor(1, 3))
    assert fast.slow_because is None
    assert_same(fast, slow, form([1, 1, 0]), tensor(1, 3))
    with pytest.raises(ValueError, match="0s and 1s"):
        fast(form([0, 2, 1]), tensor(1, 3))


def test_basis_embedding_of_an_integer():
    def circuit(state, angle):
        qml.BasisEmbedding(state, range(3))
        qml.RX(angle, 0)
        return qml.probs()

    slow = qnode(circuit)
    assert_same(replaying(slow, 1, tensor()), slow, 6, tensor())


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (tensor(8, seed=1), {"normalize": True}),
        (tensor(4, 5, seed=1), {"pad_with": 0.0}),
        (tensor(4, 8, seed=1).detach(), {"normalize": True}),
        (torch.eye(8, dtype=torch.float64)[[5, 0]].requires_grad_(), {}),
        (torch.complex(tensor(8), tensor(8, seed=1)).detach().requires_grad_(), {"normalize": True}),
    ],
    ids=["one", "padded batch", "constant", "one-hot", "complex"],
)
def test_amplitude_embedding(features, options):
    def circuit(features, weights):
        qml.AmplitudeEmbedding(features, [1, 2, 0], **options)
        qml.StronglyEntanglingLayers(weights, range(3))
        return qml.expval(qml.Y(0)), qml.probs([2, 1])

    slow, weights = qnode(circuit), tensor(1, 3, 3)
    fast = replaying(slow, features.detach().flip(-1).requires_grad_(features.requires_grad), weights)
    assert_same(fast, slow, features, weights)
    assert (fast.slow_because is None) != features.is_complex()


def test_a_replayed_amplitude_embedding_still_checks_the_norm():
    def circuit(features):
        qml.AmplitudeEmbedding(features, [0])
        return qml.probs(0)

    fast = replaying(qnode(circuit), torch.tensor([0.6, 0.8]))
    with pytest.raises(ValueError, match="norm 1"):
        fast(torch.tensor([0.6, 0.9]))


def test_probabilities_are_never_negative():
    def circuit(x):
        qml.AngleEmbedding(x, range(2))
        qml.CNOT([0, 2])
        return qml.probs()

    assert vq.torch.accelerate(qnode(circuit))(tensor(50, 2)).min() == 0


def test_it_trains_inside_a_torch_layer_and_its_copies():
    def trained(circuit):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(2, 3), qml.qnn.TorchLayer(circuit, {"weights": (2, 3, 3)}))
        optimizer, x = torch.optim.SGD(model.parameters(), 0.1), tensor(2, 4, 2, dtype=torch.float32)
        for step in range(5):
            if step == 3:
                target = copy.deepcopy(model)
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
        with torch.inference_mode():
            return model(x), target(x)

    fast = vq.torch.accelerate(qnode(templated))
    torch.testing.assert_close(trained(fast), trained(qnode(templated)), atol=1e-4, rtol=0)


def test_a_method_may_read_its_modules_parameters():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights, self.layers = torch.nn.Parameter(tensor(2, 3)), 2
            self.observables = [qml.Z(0) @ qml.Z(1), qml.X(2)]

        def circuit(self, x):
            qml.AngleEmbedding(x.float().double(), range(3))
            qml.BasicEntanglerLayers(self.weights[: self.layers], range(3), rotation=qml.RY)
            return [qml.expval(observable) for observable in self.observables]

    model = Model()
    slow = qnode(model.circuit)
    fast = replaying(slow, tensor(3))
    model.weights = torch.nn.Parameter(tensor(2, 3, seed=1))
    assert_same(fast, slow, tensor(3), also=[model.weights])
    assert fast.slow_because is None
    model.observables[1] = qml.X(1)
    assert_same(fast, slow, tensor(3), also=[model.weights])


def test_pennylane_draws_it():
    arguments = tensor(3), tensor(1, 3, 3)
    assert qml.draw(vq.torch.accelerate(qnode(templated)))(*arguments) == qml.draw(qnode(templated))(*arguments)


def z_after(operation):
    def circuit(x):
        qml.RX(x, 0)
        operation(x)
        return qml.expval(qml.Z(0))

    return circuit


REFUSED = {
    "shots": qnode(z_after(abs), shots=10),
    "reference.qubit": qnode(z_after(abs), device="reference.qubit"),
    "interface": qnode(z_after(abs), interface="autograd"),
    "merge_rotations": qml.transforms.merge_rotations(qnode(z_after(abs))),
    "BitFlip": qnode(z_after(lambda x: qml.BitFlip(0.1, 0)), device="default.mixed"),
    "MidMeasure": qnode(z_after(lambda x: qml.measure(0))),
    "QubitUnitary": qnode(z_after(lambda x: qml.QubitUnitary(qml.RX.compute_matrix(x), 0))),
    "AmplitudeEmbedding": qnode(z_after(lambda x: qml.AmplitudeEmbedding([0, 1], 0))),
    "RandomLayers": qnode(z_after(lambda x: qml.RandomLayers(x.reshape(1, 1), [0, 1], seed=None))),
    "fractional power": qnode(z_after(lambda x: qml.pow(qml.RX(x, 0), 0.5))),
    "Variance": qnode(lambda x: qml.var(qml.Z(0))),
    "State": qnode(lambda x: qml.state()),
    "coefficients": qnode(lambda x: qml.expval(x * qml.Z(0))),
    "takes a QNode": z_after(abs),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_it_cannot_follow_is_refused_by_name(name):
    with pytest.raises(ValueError, match=name):
        vq.torch.accelerate(REFUSED[name])(tensor())


def test_wires_must_be_on_the_device():
    with pytest.raises(qml.exceptions.WireError, match=r"\[5\]"):
        vq.torch.accelerate(qnode(z_after(lambda x: qml.X(5))))(tensor())
