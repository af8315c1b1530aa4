"""The workloads as a PennyLane quantum function; inputs may carry a leading batch axis."""

import numpy as np
import pennylane as qml
from common import NOISE


def reuploading_layer(n, theta, x, noisy=False):
    def then_noise(gate):
        for wire in gate.wires if noisy else ():
            qml.DepolarizingChannel(0.75 * NOISE, wire)

    for q in range(n):
        then_noise(qml.RX(x[..., q], q))
        then_noise(qml.RY(theta[q, 0], q))
        then_noise(qml.RZ(theta[q, 1], q))
    for q in range(n):
        then_noise(qml.CZ([q, (q + 1) % n]))


def make_circuit(w):
    def paper(theta, x):
        for q in range(w.n):
            angle = np.pi * x[..., q]
            qml.RX(angle, q)
            qml.RZ(angle, q)
        for depth in range(w.layers):
            for q in range(w.n - 1):
                qml.CNOT([q, q + 1])
            for q in range(w.n):
                if w.variant.endswith("zyz"):
                    for gate, k in ((qml.RZ, 0), (qml.RY, 1), (qml.RZ, 2)):
                        gate(theta[depth, q, k], q)
                else:
                    qml.Rot(theta[depth, q, 0], theta[depth, q, 1], theta[depth, q, 2], q)
        return [qml.expval(qml.Z(q)) for q in range(w.n)]

    def reuploading(theta, x):  # x is lambda * state, shape (..., layers, n)
        for depth in range(w.layers):
            reuploading_layer(w.n, theta[depth], x[..., depth, :], w.kind == "n")
        if w.actions == w.n:
            return [qml.expval(qml.Z(q)) for q in range(w.n)]
        return [qml.expval(qml.Z(0) @ qml.Z(1)), qml.expval(qml.Z(2) @ qml.Z(3))]

    return paper if w.paper else reuploading


def make_q(w, qnode, stack):
    def q(p, x):
        if w.paper:
            return stack(qnode(p["theta"], x), -1) + p["out"]
        return stack(qnode(p["theta"], p["lam"] * x[..., None, :]), -1) * p["out"]

    return q
