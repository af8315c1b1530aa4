"""A Keras optimizer's step with another learning rate for some variables. Keras has no public way to do that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tfq_vqdqn.models.backend import tf


def apply_with_factors(optimizer: Any, gradients: Sequence[Any], variables: list[Any], factors: list[float]) -> None:
    """Multiplies each variable's step by its factor, before constraints and moving averages see the result."""
    pairs = [(gradient, one) for gradient, one in zip(gradients, variables, strict=True) if gradient is not None]
    scaled = [(one, tf.identity(one), factor) for one, factor in zip(variables, factors, strict=True) if factor != 1]
    if not scaled:
        optimizer.apply_gradients(pairs)
        return
    with _bare_step(optimizer, variables):
        optimizer.apply_gradients(pairs)
    for variable, before, factor in scaled:
        variable.assign(before + factor * (variable - before))
    # The rest is in the order in which Keras does it.
    updated = [variable for _, variable in pairs]
    if getattr(optimizer, "use_ema", False):
        optimizer._update_model_variables_moving_average(updated)
        if optimizer.ema_overwrite_frequency:
            is_due = optimizer.iterations % optimizer.ema_overwrite_frequency == 0
            tf.cond(is_due, lambda: optimizer.finalize_variable_values(updated), lambda: None)
    for variable in updated:
        if variable.constraint:
            variable.assign(variable.constraint(variable))


@contextmanager
def _bare_step(optimizer: Any, variables: list[Any]) -> Iterator[None]:
    """Meanwhile the optimizer applies no constraint and keeps no moving average."""
    constraints, averages = [variable.constraint for variable in variables], getattr(optimizer, "use_ema", False)
    for variable in variables:
        variable._constraint = None
    if averages:
        optimizer.use_ema = False
    try:
        yield
    finally:
        for variable, constraint in zip(variables, constraints, strict=True):
            variable._constraint = constraint
        if averages:
            optimizer.use_ema = True
