"""A device as data. Loads without Qiskit."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.common.settings import Count, NonNegative, Settings, Share, Whole

MAX_SHOTS = 10**9


class DeviceOptions(Settings):
    """The options of `Device`.

    Attributes:
        name: A calibration snapshot (see `vqdqn devices`), "uniform" or "ideal".
        shots: Measurements for each circuit. None gives exact noisy values; a config file writes 0 for that.
        seed: Seeds the shots.
        scale: Multiplies the noise: 2 applies each gate's and readout's error twice, 0.5 half of the time.
        mitigate: Whether to undo readout error by inverting its calibration.
        depolarizing: For "uniform": the chance that each gate's qubits are fully mixed.
        readout: For "uniform": the chance that each measured bit is flipped.
        simulator: What evaluates the noisy circuit: "aer", or the far faster "fused" kernels, for up to 8 qubits.
    """

    name: str
    shots: Annotated[Whole, Field(le=MAX_SHOTS)] | None = 1024
    seed: Whole | None = None
    scale: Annotated[NonNegative, Field(le=1000)] = 1.0
    mitigate: bool = False
    depolarizing: Share = 0.0
    readout: Share = 0.0
    simulator: Literal["aer", "fused"] = "aer"

    @model_validator(mode="after")
    def _rates_are_for_uniform(self) -> Self:
        if (self.depolarizing or self.readout) and self.name.lower() != "uniform":
            raise ValueError(f"depolarizing and readout belong to the device 'uniform', not {self.name!r}")
        return self

    def for_run(self, seed: int) -> "DeviceOptions":
        """A config's device as `Device` takes it. Shots follow from the run's seed, unless it has its own."""
        return self.replace(
            shots=self.shots or None, seed=derive_seed(seed, "device") if self.seed is None else self.seed
        )

    @property
    def label(self) -> str:
        """The name, with whatever tells it from the same device's other forms."""
        rates = [f"{key} {getattr(self, key):g}" for key in ("depolarizing", "readout") if getattr(self, key)]
        return ", ".join(
            [self.name, *rates, *[f"noise × {self.scale:g}"] * (self.scale != 1), *["mitigated"] * self.mitigate]
        )


class Budget(Settings):
    budget: Count


class Estimate(NamedTuple):
    """What a call will send to a backend. `bound` qualifies it, as "about " or "at least "."""

    jobs: int
    circuits: int
    bound: str = ""
    tip: str = ""
