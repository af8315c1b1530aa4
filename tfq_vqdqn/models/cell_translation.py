"""Writes a recurrent model, unrolled over a window, as stages for the kernels."""

import inspect
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from tfq_vqdqn.models.backend import keras, tf
from tfq_vqdqn.models.translation import Translation, UnsupportedError, Values
from tfq_vqdqn.models.unrolling import Unroller, nested_states, state_sizes
from tfq_vqdqn.quantum.simulator import stages

_traced_cells: WeakKeyDictionary[keras.layers.Layer, keras.Model] = WeakKeyDictionary()


class CellTranslation(Translation, Unroller):
    """Keras's own three cells are written out here. Any other is translated through the calls that it makes."""

    def call(self, layer: keras.layers.Layer, *arguments: Any, **options: Any) -> Any:
        inner = layer.layer if type(layer) is keras.layers.TimeDistributed else layer
        return self.apply(inner, *arguments, **options)

    def call_cell(self, cell: keras.layers.Layer, inputs: Values, states: list[Values]) -> tuple[Values, list[Values]]:
        layers = keras.layers
        own: dict[type, Any] = {
            layers.LSTMCell: self._lstm,
            layers.GRUCell: self._gru,
            layers.SimpleRNNCell: self._simple,
        }
        if type(cell) not in own:
            outputs, *states = self.apply(_traced(cell, len(inputs.numbers)), [inputs, *states])
            return outputs, states
        if cell.dropout or cell.recurrent_dropout or cell.compute_dtype != "float32":
            raise UnsupportedError
        self.calls.append(cell)
        states = own[type(cell)](cell, inputs, *states)
        return states[0], states

    def columns(self, rows: Values, start: int, count: int) -> Values:
        return Values(rows.numbers[start : start + count])

    def concatenate(self, parts: Sequence[Values]) -> Values:
        return Values(tuple(number for part in parts for number in part.numbers))

    def multiply(self, x: Values, y: Values) -> Values:
        return self._product(x, y)

    def zeros(self, rows: Values, count: int) -> Values:
        return Values(self._product(self.columns(rows, 0, 1), 0).numbers * count)

    def _simple(self, cell: Any, inputs: Values, hidden: Values) -> list[Values]:
        return [self._activation(cell.activation, self._sum(*self._linear_parts(cell, inputs, hidden)))]

    def _lstm(self, cell: Any, inputs: Values, hidden: Values, carry: Values) -> list[Values]:
        write, keep, candidate, show = self.split(
            self._sum(*self._linear_parts(cell, inputs, hidden)), [cell.units] * 4
        )
        write, keep, show = (self._activation(cell.recurrent_activation, gate) for gate in (write, keep, show))
        candidate = self._activation(cell.activation, candidate)
        carry = self._sum(self._product(keep, carry), self._product(write, candidate))
        return [self._product(show, self._activation(cell.activation, carry)), carry]

    def _gru(self, cell: Any, inputs: Values, hidden: Values) -> list[Values]:
        if not cell.reset_after:
            raise UnsupportedError
        # The bias has two rows: one for the inputs, and one for the hidden state.
        second_bias = 0 if cell.bias is None else self._start(cell.bias) + 3 * cell.units
        new, old = (
            self.split(part, [cell.units] * 3) for part in self._linear_parts(cell, inputs, hidden, second_bias)
        )
        keep, reset = (self._activation(cell.recurrent_activation, self._sum(new[k], old[k])) for k in (0, 1))
        candidate = self._activation(cell.activation, self._sum(new[2], self._product(reset, old[2])))
        return [self._sum(candidate, self._product(keep, self._difference(hidden, candidate)))]

    def _linear_parts(
        self, cell: Any, inputs: Values, hidden: Values, recurrent_bias: int = 0
    ) -> tuple[Values, Values]:
        """The cell's linear function of the inputs, and that of the hidden state."""
        units, start = cell.kernel.shape[1], self._start
        return (
            self._add(stages.Dense(units, start(cell.kernel), start(cell.bias)), inputs),
            self._add(stages.Dense(units, start(cell.recurrent_kernel), recurrent_bias), hidden),
        )


def _traced(cell: keras.layers.Layer, width: int) -> keras.Model:
    """What the cell does in training, as a functional model from [inputs, *states] to [outputs, *next states]."""
    if cell not in _traced_cells:
        in_layers = {id(weight) for layer in cell.submodules for weight in getattr(layer, "weights", ())}
        if any(id(weight) not in in_layers for weight in cell.weights):  # a functional model holds only layers
            raise UnsupportedError
        inputs, *states = (keras.Input((size,), dtype="float32") for size in (width, *state_sizes(cell)))
        options = {"training": True} if "training" in inspect.signature(cell.call).parameters else {}
        try:
            results = cell.call(inputs, nested_states(cell, states), **options)
            _traced_cells[cell] = keras.Model([inputs, *states], tf.nest.flatten(results))
        except (TypeError, ValueError, AttributeError, NotImplementedError) as cause:  # its code needs real tensors
            raise UnsupportedError from cause
    return _traced_cells[cell]
