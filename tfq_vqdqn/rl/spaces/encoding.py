"""Observations to features: the bits, angles or plain numbers that a model takes."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal, get_args

import numpy as np

from tfq_vqdqn.rl.spaces.layout import Layout
from tfq_vqdqn.rl.spaces.scale import declared_scale

Rescale = Literal["observed", "bounds", "arctan", "none"]

MAX_AMPLITUDES = 1024
MAX_ONE_HOT = 65536
_MOST_BASIS_BITS = 12
# Physics simulations overshoot their declared bounds a little. Much further, an angle would wrap around.
_WIDEST_ANGLE = 1.1 * np.pi / 2
# Past this an angle has no digits left in float32, and a network's loss is close to overflowing.
_LARGEST_FEATURE = 1e9


def bits_for(values: int) -> int:
    return max(1, (values - 1).bit_length())


@dataclass(frozen=True)
class Encoding:
    """How observations become float32 features. Call it on a batch of observations.

    Attributes:
        kind: "basis" writes each column in binary, most significant bit first. "angle" keeps one number
            a column. "onehot" expands the discrete columns. "amplitude" gives the rotation angles that
            prepare the one-hot form as a state. "index" gives each observation a number, for a table.
        rescale: For "angle" and "onehot": "observed" gives arctan((x - centre) / spread); "bounds" maps bounded
            columns linearly onto ±π/2 and unbounded ones through arctan; "arctan" treats all as unbounded;
            "none" leaves them as they are.
        bits: For "basis": the number of bits. Spare ones are leading zeros.
        centre, spread: For "observed": a number for each column. Until there are some, the declared bounds stand in.
        linear: Leaves out the arctan, for a circuit that takes it itself.
    """

    layout: Layout
    kind: Literal["basis", "angle", "onehot", "amplitude", "index"]
    rescale: Rescale = "none"
    bits: int = 0
    centre: list[float] | None = None
    spread: list[float] | None = None
    linear: bool = False

    def __post_init__(self) -> None:
        if self.rescale not in get_args(Rescale):
            raise ValueError(f"rescale must be one of {get_args(Rescale)}, got {self.rescale!r}")
        if self.kind == "basis":
            if not self.layout.finite:
                raise ValueError("basis encoding cannot hold a continuous Box: use encoding='angle'")
            if self.bits < self.needed_bits(self.layout) and self.layout.width > 1:
                raise ValueError(f"basis encoding needs {self.needed_bits(self.layout)} qubits, got {self.bits}")
        limit = {"amplitude": MAX_AMPLITUDES, "onehot": MAX_ONE_HOT}.get(self.kind)
        if limit and self._one_hot_width > limit:
            raise ValueError(f"{self.kind} encoding takes up to {limit} values, got {self._one_hot_width}")

    @staticmethod
    def needed_bits(layout: Layout) -> int:
        return sum(map(bits_for, layout.sizes))

    @staticmethod
    def suits_basis(layout: Layout) -> bool:
        """Whether a circuit takes these observations as bits, unless told otherwise."""
        return layout.is_labels and Encoding.needed_bits(layout) <= _MOST_BASIS_BITS

    def get_config(self) -> dict[str, Any]:
        config = {"layout": self.layout.get_config(), "kind": self.kind, "rescale": self.rescale, "bits": self.bits}
        return (
            config
            | ({"centre": self.centre, "spread": self.spread} if self.centre else {})
            | ({"linear": True} if self.linear else {})
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Encoding":
        return cls(**{**config, "layout": Layout(**config["layout"])})

    @property
    def width(self) -> int:
        """The number of features."""
        if self.kind == "amplitude":
            return 2 ** bits_for(self._one_hot_width) - 1
        return {"basis": self.bits, "angle": self.layout.width, "onehot": self._one_hot_width}.get(self.kind, 1)

    @property
    def takes_scale(self) -> bool:
        """Whether any feature depends on `centre` and `spread`."""
        rescaled = self.kind == "angle" or (self.kind == "onehot" and not self.layout.finite)
        return rescaled and self.rescale == "observed"

    @cached_property
    def scale(self) -> np.ndarray:
        """The [centre, spread] in force."""
        return np.array([self.centre, self.spread]) if self.centre else declared_scale(self.layout)

    def with_scale(self, scale: np.ndarray) -> "Encoding":
        """From [centre, spread]. A spread of 0 anywhere means that no scale is known yet."""
        centre, spread = scale.tolist() if scale[1].all() else (None, None)
        return replace(self, centre=centre, spread=spread)

    def converted(self, features: np.ndarray, earlier: "Encoding") -> np.ndarray:
        """Features that were encoded under an earlier scale, as they would be under this one."""
        features = features.copy()
        places = np.cumsum([0, *((size or 1) if self.kind == "onehot" else 1 for size in self.layout.sizes)])
        for column, (old, new) in enumerate(zip(earlier.scale.T, self.scale.T, strict=True)):
            if self.kind == "angle" or not self.layout.discrete[column]:
                angles = features[..., places[column]]
                # In float32 a right angle lies just past π/2, where the tangent changes sign.
                offsets = angles if self.linear else np.tan(np.clip(angles.astype(float), -1.5707963, 1.5707963))
                offsets = offsets * (old[1] / new[1]) + (old[0] - new[0]) / new[1]
                angles[...] = _within(offsets, _LARGEST_FEATURE) if self.linear else np.arctan(offsets)
        return features

    def all_rows(self) -> np.ndarray:
        """Every observation of a finite space that this encoding can hold."""
        rows = self.layout.all_rows()
        return rows[: 2**self.bits] if self.kind == "basis" else rows

    def __call__(self, observations: Any) -> Any:
        rows = self.layout.rows(observations, labels=self.kind != "angle")
        if self.kind == "index":
            return self.layout.state_numbers(rows).tolist()
        return np.ascontiguousarray(self._features(rows), np.float32)

    def pull_back(self, observations: Any, cotangents: np.ndarray) -> np.ndarray:
        """From gradients for the features to gradients for the observations, by finite differences."""
        rows = self.layout.rows(observations)
        found = np.zeros(rows.shape)
        for column in range(self.layout.width):
            if self.kind == "angle" or not self.layout.discrete[column]:
                shift = np.zeros(rows.shape)
                shift[:, column] = 1e-5 * (self.scale[1, column] if self.rescale in ("observed", "bounds") else 1)
                change = self._features(rows + shift) - self._features(rows - shift)
                found[:, column] = (change * cotangents).sum(1) / (2 * shift[:, column])
        return found

    def _features(self, rows: np.ndarray) -> np.ndarray:
        if self.kind == "basis":
            return self._binary(rows)
        if self.kind == "angle":
            return self._rescaled(rows)
        return self._one_hot(rows) if self.kind == "onehot" else preparation_angles(self._one_hot(rows))

    @cached_property
    def _one_hot_width(self) -> int:
        return sum(size or 1 for size in self.layout.sizes)

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Centres, factors, and which columns go through arctan. As rows, since broadcasting costs more."""
        if self.rescale == "observed":
            return self.scale[:1], 1 / self.scale[1:], np.ones((1, self.layout.width), bool)
        low, high = self.layout.bounds
        unbounded = ~np.isfinite(high - low) | (self.rescale == "arctan")
        low, high = np.where(unbounded, -np.pi / 2, low), np.where(unbounded, np.pi / 2, high)
        return (low + high)[None] / 2, np.pi / np.where(high > low, high - low, 1)[None], unbounded[None]

    def _rescaled(self, rows: np.ndarray) -> np.ndarray:
        if self.rescale == "none":
            return _within(rows, _LARGEST_FEATURE)
        centre, factor, unbounded = self._scaling
        angles = (rows - centre) * factor
        if self.linear:
            return _within(angles, _LARGEST_FEATURE)
        if self.rescale != "bounds":
            return np.arctan(angles, out=angles)
        np.arctan(angles, out=angles, where=unbounded)
        return _within(angles, _WIDEST_ANGLE)

    def _binary(self, rows: np.ndarray) -> np.ndarray:
        values = (rows - self.layout.bounds[0]).astype(np.int64)
        widths = [bits_for(size) for size in self.layout.sizes]
        widths[0] += self.bits - sum(widths)
        if len(rows) and values[:, 0].max() >> widths[0]:
            raise ValueError(
                f"observation {rows[:, 0].max():g} is outside the encoding's range: "
                f"{self.bits} qubits hold {2**self.bits} states; give the model more qubits"
            )
        return np.hstack([values[:, [i]] >> np.arange(width)[::-1] & 1 for i, width in enumerate(widths)])

    def _one_hot(self, rows: np.ndarray) -> np.ndarray:
        plain = self._rescaled(rows)
        if not any(self.layout.discrete):
            return plain
        offsets = rows - self.layout.bounds[0]
        sizes = enumerate(self.layout.sizes)
        return np.hstack([offsets[:, [i]] == np.arange(size) if size else plain[:, [i]] for i, size in sizes])


def _within(values: np.ndarray, limit: float) -> np.ndarray:
    """On one observation, far quicker than `np.clip`."""
    return np.maximum(np.minimum(values, limit), -limit)


@cache
def _gray_code_transform(controls: int) -> np.ndarray:
    """From the half angle that each control pattern needs to the angles between a Gray code's CNOTs."""
    steps = np.arange(2**controls)
    return (-1.0) ** np.bitwise_count(steps[:, None] & (steps ^ steps >> 1)) * 2 / 2**controls


def preparation_angles(vectors: np.ndarray) -> np.ndarray:
    """The RY angles with which `circuits.ansatz.amplitude_preparation` prepares each normalised row.

    Rows are padded with zeros to a power of two. The zero vector gives |0...0>. The construction is that
    of Möttönen et al. (2005): a binary tree of norms, each level a uniformly controlled rotation.
    """
    qubits = bits_for(vectors.shape[1])
    level = np.zeros((len(vectors), 2**qubits))
    level[:, : vectors.shape[1]] = vectors + 0.0  # -0.0 would turn arctan2 by half a circle
    angles = []
    for controls in reversed(range(qubits)):
        left, right = level[:, 0::2], level[:, 1::2]
        angles.append(np.arctan2(right, left) @ _gray_code_transform(controls))
        level = np.hypot(left, right)
    return np.hstack(angles[::-1])
