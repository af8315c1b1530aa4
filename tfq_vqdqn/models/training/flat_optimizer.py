"""Keras optimizers restated on flat arrays. Tests tie each rule to the Keras class."""

import math
from numbers import Real
from typing import Any

import numpy as np

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.keras_internals import decays, slot_number, slots
from tfq_vqdqn.models.rmsprop import RMSprop
from tfq_vqdqn.quantum.simulator.lanes import Pointer, advance
from tfq_vqdqn.quantum.simulator.native import Struct, entry_kernel, kernel, summing_kernel
from tfq_vqdqn.quantum.simulator.network import Network

_SGD, _RMSPROP, _PAPER_RMSPROP, _ADAM = range(4)
RULES = {
    keras.optimizers.SGD: _SGD,
    keras.optimizers.RMSprop: _RMSPROP,
    RMSprop: _PAPER_RMSPROP,
    keras.optimizers.Adam: _ADAM,
}
_NUMBERS = ("momentum", "rho", "beta_1", "beta_2", "epsilon", "clipnorm", "global_clipnorm", "clipvalue")
_SWITCHES = ("nesterov", "centered", "amsgrad", "adaptive_epsilon")
# Slots that decay for ever would become subnormal, which makes arithmetic many times slower.
_TINY = np.float32(1e-36)


@summing_kernel
def squared_norm(values: Pointer, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += values[k] * values[k]
    return total


@kernel
def _clip(optimizer: "FlatOptimizer", gradient: Pointer) -> None:
    limit = optimizer.clipnorm or optimizer.global_clipnorm
    if limit > 0:
        for group in range(optimizer.groups if optimizer.clipnorm else 1):
            start = optimizer.starts[group]
            count = (optimizer.starts[group + 1] if optimizer.clipnorm else optimizer.size) - start
            factor = limit / max(limit, math.sqrt(squared_norm(advance(gradient, start), count)))
            for k in range(start, start + count):
                gradient[k] *= factor
    elif optimizer.clipvalue > 0:
        for k in range(optimizer.size):
            gradient[k] = min(max(gradient[k], -optimizer.clipvalue), optimizer.clipvalue)


@kernel
def _flush_to_zero(value: Any) -> Any:
    return np.float32(0) if abs(value) < _TINY else value


@kernel
def apply_gradient(optimizer: "FlatOptimizer", weights: Pointer, gradient: Pointer) -> None:
    """Updates the weights and the slots. `gradient` is overwritten with the step that the rule makes of it."""
    _clip(optimizer, gradient)
    optimizer.iterations[0] += 1
    f32 = np.float32
    rate, epsilon, momentum = f32(optimizer.rate), f32(optimizer.epsilon), f32(optimizer.momentum)
    momenta, velocities, extras = optimizer.momenta, optimizer.velocities, optimizer.extras
    if optimizer.rule == _SGD:
        for k in range(optimizer.size):
            momenta[k] = _flush_to_zero(momentum * momenta[k] - rate * gradient[k])
            gradient[k] = rate * gradient[k] - momentum * momenta[k] if optimizer.nesterov else -momenta[k]
    elif optimizer.rule == _ADAM:
        correction = math.sqrt(1 - optimizer.beta_2 ** float(optimizer.iterations[0]))
        alpha = f32(rate * correction / (1 - optimizer.beta_1 ** float(optimizer.iterations[0])))
        epsilon = f32(epsilon * correction) if optimizer.adaptive_epsilon else epsilon
        first, second = f32(1 - optimizer.beta_1), f32(1 - optimizer.beta_2)
        for k in range(optimizer.size):
            momenta[k] = _flush_to_zero(momenta[k] + (gradient[k] - momenta[k]) * first)
            velocity = velocities[k] = _flush_to_zero(
                velocities[k] + (gradient[k] * gradient[k] - velocities[k]) * second
            )
            if optimizer.amsgrad:
                velocity = extras[k] = max(extras[k], velocity)
            gradient[k] = momenta[k] * alpha / (np.sqrt(velocity) + epsilon)
    else:
        kept, added = f32(optimizer.rho), f32(1 - optimizer.rho)
        inside, outside = (epsilon, f32(0)) if optimizer.rule == _RMSPROP else (f32(0), epsilon)
        for k in range(optimizer.size):
            velocity = velocities[k] = _flush_to_zero(kept * velocities[k] + added * gradient[k] * gradient[k])
            if optimizer.centered:
                extras[k] = _flush_to_zero(kept * extras[k] + added * gradient[k])
                velocity -= extras[k] * extras[k]
            gradient[k] = rate * gradient[k] / (np.sqrt(velocity + inside) + outside)
            if momentum > 0:
                gradient[k] = momenta[k] = _flush_to_zero(momentum * momenta[k] + gradient[k])
    for k in range(optimizer.size):
        weights[k] -= optimizer.factors[k] * (gradient[k] + rate * optimizer.decays[k] * weights[k])


@kernel
def guarded_step(network: Network, optimizer: "FlatOptimizer", loss: float) -> float:
    """Applies the network's `gradient` and returns the loss. If either is not finite, it only returns NaN."""
    gradient = advance(network.gradient, 1)
    if not math.isfinite(np.float32(loss + squared_norm(gradient, optimizer.size))):
        return math.nan
    apply_gradient(optimizer, advance(network.weights, 1), gradient)
    return loss


@entry_kernel
def step(network: Network, optimizer: "FlatOptimizer", loss: float) -> float:
    """`guarded_step`, for calls from Python."""
    return guarded_step(network, optimizer, loss)


def runs_flat(optimizer: keras.optimizers.Optimizer) -> bool:
    """Whether the kernels have this optimizer's rule, as it is set up."""
    plain = (
        isinstance(getattr(optimizer, name, None), Real | None) for name in (*_NUMBERS, *_SWITCHES, "weight_decay")
    )
    return type(optimizer) in RULES and not optimizer.use_ema and all(plain)


class FlatOptimizer(Struct):
    """A Keras optimizer's settings and slots, for the variables laid end to end.

    `factors` multiplies each variable's learning rate. `extras` is the third slot of AMSGrad and centred RMSprop.
    """

    def __init__(
        self, optimizer: keras.optimizers.Optimizer, variables: list[tf.Variable], factors: list[float]
    ) -> None:
        self.keras, self.variables = optimizer, variables
        sizes = [variable.shape.num_elements() for variable in variables]
        arrays = {name: np.zeros(sum(sizes), np.float32) for name in ("momenta", "velocities", "extras", "decays")}
        super().__init__(
            rule=RULES[type(optimizer)],
            size=sum(sizes),
            groups=len(sizes),
            starts=np.cumsum([0, *sizes]),
            factors=np.repeat(np.array(factors, np.float32), sizes),
            iterations=np.zeros(1, np.int64),
            rate=0.0,
            **arrays,
            **dict.fromkeys(_NUMBERS, 0.0),
            **dict.fromkeys(_SWITCHES, 0),
        )

    def mirrors(self) -> list[tuple[tf.Variable, np.ndarray]]:
        """Each Keras slot with the part of a flat array that stands for it."""
        pairs = [(self.keras.iterations, self.iterations.reshape(()))]
        numbers = [slot_number(self.keras, variable) for variable in self.variables]
        for kept, flat in zip(slots(self.keras), (self.momenta, self.velocities, self.extras), strict=True):
            pairs += [(kept[number], part) for number, part in zip(numbers, self.split(flat), strict=True) if kept]
        return pairs

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        return split_like(flat, self.variables)

    def read_settings(self) -> None:
        self.update(**{name: float(getattr(self.keras, name, None) or 0) for name in _NUMBERS})
        self.update(**{name: int(getattr(self.keras, name, False)) for name in _SWITCHES})
        self.decays[:] = 0
        if self.keras.weight_decay:
            for variable, part in zip(self.variables, self.split(self.decays), strict=True):
                part[...] = self.keras.weight_decay * decays(self.keras, variable)


def split_like(flat: np.ndarray, variables: list[tf.Variable]) -> list[np.ndarray]:
    """Views of `flat`, one in the shape of each variable."""
    ends = np.cumsum([variable.shape.num_elements() for variable in variables])
    return [part.reshape(v.shape) for part, v in zip(np.split(flat, ends), variables, strict=False)]
