"""Sends circuits to a Qiskit backend through SamplerV2, within a budget."""

import sys
from collections.abc import Sequence

import numpy as np
from qiskit.primitives import BitArray
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import IBMBackend, SamplerV2

from tfq_vqdqn.devices.experiment import Experiment
from tfq_vqdqn.devices.placement import angle_number


class Hardware:
    """Counts every shot sent against `budget`. The backend object holds the credentials."""

    def __init__(self, backend: BackendV2, budget: int) -> None:
        self.backend, self.budget, self.spent = backend, budget, 0

    def frequencies(
        self, experiments: Sequence[Experiment], angles: np.ndarray, shots: int, generator: np.random.Generator
    ) -> list[np.ndarray]:
        circuits = len(experiments) * len(angles)
        job = f"{circuits:,} circuit(s) × {shots:,} shots"
        if self.spent + circuits * shots > self.budget:
            raise ValueError(
                f"{job} would pass the budget of {self.budget:,} shots ({self.spent:,} spent), so nothing was sent: "
                "raise Device(..., budget=)"
            )
        self.spent += circuits * shots
        print(f"sending {job} to {self.backend.name}: {self.spent:,} of {self.budget:,} budgeted", file=sys.stderr)
        sampler = SamplerV2(mode=self.backend)
        if not isinstance(self.backend, IBMBackend):
            sampler.options.simulator.seed_simulator = int(generator.integers(2**31))
        pubs = [(e.physical, angles[:, [angle_number(p.name) for p in e.physical.parameters]]) for e in experiments]
        results = sampler.run(pubs, shots=shots).result()
        return [_tally(result.join_data(), e.bits) for e, result in zip(experiments, results, strict=True)]


def _tally(samples: BitArray, bits: list[int]) -> np.ndarray:
    outcomes = samples.to_bool_array(order="little")[..., bits] @ (1 << np.arange(len(bits)))
    return np.array([np.bincount(row, minlength=2 ** len(bits)) / len(row) for row in outcomes])
