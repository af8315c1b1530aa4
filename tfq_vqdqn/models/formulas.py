"""A circuit's formulas in TensorFlow."""

from collections import defaultdict

import numpy as np

from tfq_vqdqn.models.backend import tf
from tfq_vqdqn.quantum.circuits.formulas import UNARY, Formulas


def evaluate(formulas: Formulas, weights: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
    """[sample, expression], from weights and features that are numbered as in `AngleTable`.

    Operations of one kind that do not wait for each other run as one.
    """
    depths: list[int] = []
    groups: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
    for number, (name, first, second) in enumerate(formulas.operations):
        leaf = name in ("weight", "feature", "constant")
        depths.append(0 if leaf else 1 + max(depths[first], 0 if name in UNARY else depths[second]))
        groups[depths[-1], name].append(number)

    table, columns = features[:, :0], np.zeros(len(depths), np.int32)
    for (depth, name), numbers in sorted(groups.items()):
        _, firsts, seconds = map(list, zip(*(formulas.operations[number] for number in numbers), strict=True))
        if depth:
            sides = [firsts] if name in UNARY else [firsts, seconds]
            values = getattr(tf.math, name)(*(tf.gather(table, columns[side], axis=1) for side in sides))
        elif name == "feature":
            values = tf.gather(features, firsts, axis=1)
        else:
            values = features[:, :1] * (
                tf.gather(weights, firsts) if name == "weight" else np.array(firsts, np.float32)
            )
        columns[numbers] = table.shape[1] + np.arange(len(numbers))
        table = tf.concat([table, values], 1)
    return tf.gather(table, columns[formulas.results], axis=1)
