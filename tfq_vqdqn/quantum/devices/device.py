"""Where a circuit runs with noise or shots."""

import copy
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Unpack, get_type_hints

import numpy as np
from qiskit.providers import BackendV2
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime import Session

from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.common.settings import keywords_of
from tfq_vqdqn.quantum.circuits.variational import VariationalCircuit
from tfq_vqdqn.quantum.devices.aer_internals import backend_of
from tfq_vqdqn.quantum.devices.hardware import Hardware
from tfq_vqdqn.quantum.devices.machines import (
    HardwareMachine,
    Machine,
    NoiseModelMachine,
    UniformMachine,
    snapshot_machine,
)
from tfq_vqdqn.quantum.devices.options import Budget, DeviceKeywords, DeviceOptions, Estimate
from tfq_vqdqn.quantum.devices.runner import Runner
from tfq_vqdqn.quantum.devices.snapshots import short_name

DEFAULT_BUDGET = 100_000
DEFAULT_JOURNAL = "vqdqn-jobs"


def _shows_options[F: Callable[..., Any]](but: tuple[str, ...] = ()) -> Callable[[F], F]:
    """Makes `help()` list the keywords of `DeviceOptions`, with their defaults, in place of `**options`."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        hidden = {"name", *signature.parameters, *but}
        keywords = [
            keyword.replace(annotation=get_type_hints(DeviceKeywords)[keyword.name])
            for keyword in keywords_of(DeviceOptions)
            if keyword.name not in hidden
        ]
        function.__signature__ = signature.replace(parameters=[*own, *keywords])  # type: ignore[attr-defined]
        return function

    return decorate


class Device:
    """A simulated or real quantum computer, for `predict`, `evaluate` and `compile`.

        vq.Device("valencia", shots=1024, seed=0)       # a real device's calibration, in Aer
        vq.Device("valencia", simulator="fused")        # the same noise, on the fused kernels
        vq.Device.uniform(depolarizing=0.01, readout=0.02, shots=None)
        vq.Device(noise_model)                          # an Aer NoiseModel
        vq.Device(backend, budget=50_000)               # any Qiskit backend, Session or Batch

    Args:
        name: A calibration snapshot (see `vqdqn devices`), "uniform" or "ideal"; an Aer NoiseModel; or a Qiskit
            backend, Session or Batch.
        shots: Measurements for each circuit. None gives exact noisy values.
        budget: The most shots that may ever be sent to a backend, failed jobs included. The time for which an IBM
            Session stands idle counts as the shots that would have fitted into it.
        journal: The folder in which a backend's jobs and their counts are kept.
        seed: Seeds the shots.
        scale: Multiplies the noise: 2 applies each gate's and readout's error twice, 0.5 half of the time.
        mitigate: Whether to undo readout error by inverting its calibration.
        depolarizing: For "uniform": the probability that each gate's qubits are fully mixed.
        readout: For "uniform": the probability that each measured bit is flipped.
        simulator: What evaluates the noisy circuit: "aer", or the far faster "fused" kernels, for up to 8 qubits.

    Raises:
        ValueError: If the name or an option is unknown, or an option does not apply to this kind of device.
    """

    @_shows_options()
    def __init__(
        self,
        name: str | NoiseModel | BackendV2 | Session,
        shots: int | None = 1024,
        *,
        budget: int = DEFAULT_BUDGET,
        journal: str | Path = DEFAULT_JOURNAL,
        **options: Unpack[DeviceKeywords],
    ) -> None:
        self.hardware: Hardware | None = None
        self._from_name = isinstance(name, str)
        self.machine: Machine
        if isinstance(name, str):
            self._configure(DeviceOptions(name=short_name(name), shots=shots, **options))
            if self.name in ("ideal", "uniform"):
                self.machine = UniformMachine(self.options.depolarizing, self.options.readout)
            else:
                self.machine = snapshot_machine(self.name)
        elif isinstance(name, NoiseModel):
            self._configure(DeviceOptions(name="noise model", shots=shots, **options))
            self.machine = NoiseModelMachine(copy.deepcopy(name))
        elif isinstance(name, BackendV2 | Session):
            backend, session = (backend_of(name), name) if isinstance(name, Session) else (name, None)
            self.hardware = Hardware(backend, session, Budget(budget=budget).budget, Path(journal).absolute())
            self._configure(DeviceOptions(name=backend.name, shots=shots, **options))
            self.machine = HardwareMachine(backend)
        else:
            raise ValueError(f"a device is a name, an Aer NoiseModel or a Qiskit backend, got {name!r:.80}")

    @classmethod
    @_shows_options()
    def uniform(
        cls, depolarizing: float = 0.0, readout: float = 0.0, shots: int | None = 1024, **options: Any
    ) -> "Device":
        """The circuit as written, with depolarizing noise after every gate and a flip of every measured bit."""
        return cls("uniform", shots, depolarizing=depolarizing, readout=readout, **options)

    @classmethod
    @_shows_options(but=("depolarizing", "readout"))
    def ideal(cls, shots: int | None = 1024, **options: Any) -> "Device":
        """Shot noise alone."""
        return cls("ideal", shots, **options)

    @classmethod
    def for_run(cls, options: DeviceOptions, seed: int) -> "Device":
        return cls(**options.for_run(seed).model_dump())

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Device":
        return cls(**DeviceOptions(**config).model_dump())

    @property
    def simulator(self) -> str | None:
        """What evaluates circuits; None for a backend."""
        return None if self.hardware else self.options.simulator

    def one_call(self, estimate: Callable[[], Estimate]) -> AbstractContextManager[None]:
        """On a backend, all jobs sent meanwhile are announced, checked against the budget and kept as one piece."""
        return self.hardware.one_call(estimate(), self.shots or 0) if self.hardware else nullcontext()

    @property
    def simulated(self) -> bool:
        return self.hardware is None

    def replace(self, **changes: Any) -> "Device":
        """The same machine and budget with other `shots`, `seed`, `scale`, `mitigate` or `simulator`.

        It has its own stream of shots.
        """
        if fixed := changes.keys() - {"shots", "seed", "scale", "mitigate", "simulator"}:
            raise ValueError(f"replace cannot change {', '.join(sorted(fixed))}: make a new Device")
        other = copy.copy(self)
        other._configure(self.options.replace(**changes))
        return other

    def reseed(self, seed: int) -> None:
        """Restarts the stream of shots."""
        self.generator.bit_generator.state = np.random.PCG64(derive_seed(seed, "shots")).state

    def runner(self, circuit: VariationalCircuit) -> Runner:
        """Transpiles the circuit, if that has not been done yet."""
        if circuit not in self._runners:
            self._runners[circuit] = Runner(circuit, self.machine, self.options, self.generator, self.hardware)
        return self._runners[circuit]

    def get_config(self) -> dict[str, Any] | None:
        """The arguments that make this device again; None for a noise model or backend, which are not data."""
        return self.options.model_dump() if self._from_name else None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_runners": {}}  # they hold locks, and are made again on demand

    def __repr__(self) -> str:
        return f"Device({self.name!r}, shots={self.shots})"

    def _configure(self, options: DeviceOptions) -> None:
        if options.shots == 0:
            raise ValueError("shots must be at least 1, or None for exact values")
        if self.hardware and (options.shots is None or options.scale != 1 or options.simulator != "aer"):
            raise ValueError(
                "a backend runs circuits itself, with its own noise: give it shots, and no scale or simulator"
            )
        self.options, self.name, self.shots, self.seed = options, options.name, options.shots, options.seed
        self._runners: dict[VariationalCircuit, Runner] = {}
        self.generator = np.random.default_rng(derive_seed(resolve_seed(options.seed), "shots"))
