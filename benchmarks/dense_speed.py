"""Dense layers in the kernels beside NumPy's BLAS, on one core: python benchmarks/dense_speed.py

The model is a critic: 8 inputs, two hidden layers with ReLU, and one output. "Gradients" is a forward and a backward
pass, to the weights and the inputs. Times are the processor's, so a busy machine changes them little.
"""

import time
import timeit
from functools import partial
from itertools import pairwise

from timing import use_one_core

use_one_core()  # before NumPy starts its threads

import numpy as np  # noqa: E402

from tfq_vqdqn.quantum.simulator.simulation import Simulation  # noqa: E402
from tfq_vqdqn.quantum.simulator.stages import Dense, Elementwise  # noqa: E402

INPUTS = 8


def critic(units, rng):
    """Its stages, its flat weights, and each layer's matrix and bias."""
    stages, layers, start = [], [], 1
    for inputs, outputs in pairwise([INPUTS, units, units, 1]):
        stages += [Dense(outputs, start, start + inputs * outputs), Elementwise("relu")]
        layers.append([np.float32(rng.normal(0, inputs**-0.5, shape)) for shape in ((inputs, outputs), outputs)])
        start += (inputs + 1) * outputs
    return stages[:-1], np.concatenate([[1], *(a.ravel() for layer in layers for a in layer)], dtype="f"), layers


def numpy_forward(layers, features):
    """Each layer's inputs, then the outputs."""
    values = [features]
    for matrix, bias in layers[:-1]:
        values.append(np.maximum(values[-1] @ matrix + bias, 0))
    return [*values, values[-1] @ layers[-1][0] + layers[-1][1]]


def numpy_gradients(layers, features, cotangents):
    gradients = []
    for (matrix, _), inputs in zip(layers[::-1], numpy_forward(layers, features)[-2::-1], strict=True):
        gradients += [cotangents.sum(0), inputs.T @ cotangents]
        cotangents = cotangents @ matrix.T
        if inputs is not features:
            cotangents *= inputs > 0
    return gradients[::-1], cotangents


def compare(*calls):
    ours, theirs = (1e5 * min(timeit.repeat(call, timer=time.process_time, number=10, repeat=9)) for call in calls)
    return f"{ours:,.0f} | {theirs:,.0f}"


print("| Units | Batch | Lanes | Outputs, µs | NumPy | Gradients, µs | NumPy |\n|---|---|---|---|---|---|---|")
for units, batch in ((64, 64), (64, 256), (100, 128), (128, 128), (256, 64), (256, 256)):
    rng = np.random.default_rng(0)
    stages, weights, layers = critic(units, rng)
    features, cotangents = np.float32(rng.normal(size=(batch, INPUTS))), np.float32(rng.normal(size=(batch, 1)))
    model = Simulation(stages, INPUTS, weights, input_gradients=True, batch=batch)
    expected = np.concatenate([part.ravel() for part in numpy_gradients(layers, features, cotangents)[0]])
    np.testing.assert_allclose(model.gradients(features, cotangents)[0][1:], expected, atol=1e-3)
    forward = compare(partial(model.outputs, features), partial(numpy_forward, layers, features))
    both = compare(
        partial(model.gradients, features, cotangents), partial(numpy_gradients, layers, features, cotangents)
    )
    print(f"| {units} | {batch} | {model.network.lanes} | {forward} | {both} |")
