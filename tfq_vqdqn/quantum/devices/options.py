"""A device as data. Loads without Qiskit."""

from typing import Annotated, Literal, NamedTuple, Self, TypedDict

from pydantic import Field, model_validator

from tfq_vqdqn.common.seeding import derive_seed
from tfq_vqdqn.common.settings import Count, NonNegative, Settings, Share, Whole

MAX_SHOTS = 10**9


class DeviceOptions(Settings):
    """The options of `Device`, which describes them. A config file writes 0 shots for None."""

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
        words = [self.name]
        words += [f"{key} {getattr(self, key):g}" for key in ("depolarizing", "readout") if getattr(self, key)]
        if self.scale != 1:
            words.append(f"noise × {self.scale:g}")
        if self.mitigate:
            words.append("mitigated")
        return ", ".join(words)


class DeviceKeywords(TypedDict, total=False):
    """For editors, which cannot read keywords from a class of options. `DeviceOptions` has the defaults and checks."""

    seed: int | None
    scale: float
    mitigate: bool
    depolarizing: float
    readout: float
    simulator: Literal["aer", "fused"]


class Budget(Settings):
    budget: Count


class Estimate(NamedTuple):
    """What a call will send to a backend. `bound` is a word such as "about ", and `tip` says how to spend less."""

    jobs: int
    circuits: int
    bound: str = ""
    tip: str = ""
