"""Recovers an exported agent's Q-values with Qiskit and NumPy alone: python q_values_from_qasm.py EXPORT_FOLDER"""

import json
import sys
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.quantum_info import Statevector


def outcome_chances(circuit):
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
        x = x @ np.array(layer["kernel"]) + layer["bias"]
        x = {"linear": x, "relu": np.maximum(x, 0), "tanh": np.tanh(x), "sigmoid": (1 + np.tanh(x / 2)) / 2}[
            layer["activation"]
        ]
    return x


def q_values(readout, circuits):
    """`circuits` has one for each measurement setting."""
    means = [0.0] * len(readout["bias"])
    for terms, circuit in zip(readout["settings"], circuits, strict=True):
        for outcome, chance in outcome_chances(circuit).items():
            for term in terms:
                ones = sum(outcome[-1 - bit] == "1" for bit in term["bits"])
                means[term["action"]] += term["coefficient"] * (-1) ** ones * chance
    return through(readout.get("after", []), readout["bias"] + np.multiply(readout["scale"], means)).tolist()


def recover(folder):
    readout = json.loads((folder / "readout.json").read_text(encoding="utf-8"))
    try:
        programs = [qasm3.load(str(folder / name)) for name in readout["programs"]]
    except qasm3.QASM3ImporterError:  # Qiskit reads arithmetic on inputs, but not yet functions such as arctan
        programs = []
    for entry in readout["circuits"]:
        paths = [str(folder / name) for name in entry["files"]]
        circuits = [
            qasm2.load(path, strict=True) if readout["qasm_version"] == 2 else qasm3.load(path) for path in paths
        ]
        own = {**readout, "settings": entry.get("settings", readout["settings"])}
        row = {"observation": entry["observation"], "q": q_values(own, circuits)}
        if programs:
            bound = [program.assign_parameters(entry["inputs"], strict=False) for program in programs]
            row["q_from_program"] = q_values(own, bound)
        yield row


if __name__ == "__main__":
    for row in recover(Path(sys.argv[1])):
        print(json.dumps(row))
