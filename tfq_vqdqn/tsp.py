"""The equivariant circuit of Skolik et al. for the travelling salesman. It uses only the public interface."""

from itertools import combinations
from typing import Any

import cirq
import sympy

import tfq_vqdqn as vq


def equivariant_model(env: Any, seed: int, layers: int = 1, init_spread: float = 1.0) -> Any:
    """A qubit for each city, and two weights a layer. Q(v) is d(last, v) ⟨Z_last Z_v⟩."""
    cities = range(env.action_space.n)
    qubits, pairs = cirq.LineQubit.range(len(cities)), list(combinations(cities, 2))
    distance = {(u, v): sympy.Symbol(f"d_{u}_{v}") for u, v in pairs}
    unvisited, last = (sympy.symbols(f"{name}_0:{len(cities)}") for name in ("unvisited", "last"))

    circuit = cirq.Circuit(cirq.H.on_each(qubits))
    for layer in range(layers):
        beta, gamma = sympy.symbols(f"beta_{layer} gamma_{layer}")
        for u, v in pairs:
            circuit.append(cirq.ZZ(qubits[u], qubits[v]) ** (gamma * sympy.atan(distance[u, v]) / sympy.pi))
        circuit.append(cirq.rx(sympy.pi * beta * unvisited[v])(qubits[v]) for v in cities)

    readouts = [[(last[u] * distance[min(u, v), max(u, v)], f"Z{u} Z{v}") for u in cities if u != v] for v in cities]
    inputs = [*distance.values(), *unvisited, *last]
    options: dict[str, Any] = {"rescale": "none", "bias": False, "init_spread": init_spread, "seed": seed}
    return vq.QNetwork.from_circuit(env, circuit, readouts, inputs=inputs, **options)
