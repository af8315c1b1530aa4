"""Recovers an exported agent's Q-values with Qiskit and NumPy alone: python q_values_from_qasm.py EXPORT_FOLDER"""

import json
import math
import sys
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.quantum_info import Statevector

# Each takes the values and the step's constant.
FUNCTIONS = {
    "linear": lambda x, _: x,
    "relu": lambda x, _: np.maximum(x, 0),
    "tanh": lambda x, _: np.tanh(x),
    "sigmoid": lambda x, _: (1 + np.tanh(x / 2)) / 2,
    "leaky_relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))),
    "selu": lambda x, _: 1.05070099 * FUNCTIONS["elu"](x, 1.67326324),
    "gelu": lambda x, _: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "swish": lambda x, _: x * (1 + np.tanh(x / 2)) / 2,
    "softplus": lambda x, _: np.logaddexp(x, 0),
    "softsign": lambda x, _: x / (1 + np.abs(x)),
    "exponential": lambda x, _: np.exp(x),
    "atan": lambda x, _: np.arctan(x),
    "times": np.multiply,
    "plus": np.add,
}


def outcome_probabilities(circuit):
    """Exact, on the qubits in use. From a real machine, use its counts divided by the shots."""
    steps = [step for step in circuit.data if step.name != "barrier"]
    used = list(dict.fromkeys(qubit for step in steps for qubit in step.qubits))
    gates, measured = QuantumCircuit(len(used)), {}
    for step in steps:
        qubits = [used.index(qubit) for qubit in step.qubits]
        if step.name == "measure":
            measured[circuit.find_bit(step.clbits[0]).index] = qubits[0]
        else:
            gates.append(step.operation, qubits)
    return Statevector(gates).probabilities_dict([measured[bit] for bit in sorted(measured)])


def through(layers, x):
    """A hybrid's Dense layers."""
    for layer in layers:
        x = FUNCTIONS[layer["activation"]](x @ np.array(layer["kernel"]) + layer["bias"], None)
    return x


def q_values(readout, circuits):
    """`circuits` has one for each measurement setting."""
    means = [0.0] * len(readout["bias"])
    for terms, circuit in zip(readout["settings"], circuits, strict=True):
        for outcome, probability in outcome_probabilities(circuit).items():
            for term in terms:
                ones = sum(outcome[-1 - bit] == "1" for bit in term["bits"])
                means[term["action"]] += term["coefficient"] * (-1) ** ones * probability
    return through(readout.get("after", []), readout["bias"] + np.multiply(readout["scale"], means)).tolist()


def through_graph(graph, features, circuit_values):
    """The layers that join several circuits, given the values that each circuit measured."""
    values = np.array(features)
    for step in graph["steps"]:
        x = values[step["inputs"]]
        match step["operation"]:
            case "circuit":
                results = circuit_values[step["part"]]
            case "dense":
                results = x @ np.array(step["kernel"]) + step["bias"]
            case "add":
                results = np.add(*np.split(x, 2))
            case "multiply":
                results = np.multiply(*np.split(x, 2))
            case "normalize":
                results = (x - x.mean()) / np.sqrt(x.var() + step["epsilon"])
            case name:
                results = FUNCTIONS[name](x, step["constant"])
        values = np.append(values, results)
    return values[graph["outputs"]].tolist()


def recover(folder):
    readout = json.loads((folder / "readout.json").read_text(encoding="utf-8"))
    parts = [recover_circuit(folder, part, readout["qasm_version"]) for part in readout.get("parts", [readout])]
    if "parts" not in readout:
        yield from parts[0]
        return
    for features, *rows in zip(readout["features"], *parts, strict=True):
        circuit_values = [row["q"] for row in rows]
        q = readout["graph"] and through_graph(readout["graph"], features, circuit_values)
        yield {"observation": rows[0]["observation"], "q": q, "circuit_values": circuit_values}


def recover_circuit(folder, readout, version):
    try:
        programs = [qasm3.load(str(folder / name)) for name in readout["programs"]]
    except qasm3.QASM3ImporterError:  # Qiskit reads arithmetic on inputs, but not yet functions such as arctan
        programs = []
    for entry in readout["circuits"]:
        paths = [str(folder / name) for name in entry["files"]]
        circuits = [qasm2.load(path, strict=True) if version == 2 else qasm3.load(path) for path in paths]
        own = {**readout, "settings": entry.get("settings", readout["settings"])}
        row = {"observation": entry["observation"], "q": q_values(own, circuits)}
        if programs:
            bound = [program.assign_parameters(entry["inputs"], strict=False) for program in programs]
            row["q_from_program"] = q_values(own, bound)
        yield row


if __name__ == "__main__":
    for row in recover(Path(sys.argv[1])):
        print(json.dumps(row))
