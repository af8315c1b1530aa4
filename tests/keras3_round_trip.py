"""Trains, saves and loads a Keras 3 model on the backend that KERAS_BACKEND names, and prints what it found as JSON.

Keras fixes its backend when it is imported, so each one needs a process of its own.
"""

import json
import sys
import zipfile

import cirq
import keras
import numpy as np
import sympy

import tfq_vqdqn as vq

had_tensorflow = "tensorflow" in sys.modules
x, a = sympy.symbols("x a")
qubit = cirq.LineQubit(0)
circuit = cirq.Circuit(cirq.rx(x)(qubit), cirq.rx(a)(qubit))
layer = vq.keras3.CircuitLayer(circuit, ["Z0"], [x], seed=0)
scale = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
model = keras.Sequential([keras.Input((None, 1)), scale, layer])
features = np.array([[[0.2], [0.5], [-0.7]], [[1.0], [0.0], [0.3]]], np.float32)
found = {"features": features.tolist(), "start": [weight.item() for weight in model.get_weights()]}
model(features)
found["loaded_tensorflow"] = "tensorflow" in sys.modules and not had_tensorflow

model.compile(keras.optimizers.SGD(0.1), "mse")
model.fit(features, np.zeros_like(features), epochs=1, verbose=0)
found["trained"] = [weight.item() for weight in model.get_weights()]

model.save(sys.argv[1])
found["reloaded"] = keras.saving.load_model(sys.argv[1]).predict(features, verbose=0).tolist()
with zipfile.ZipFile(sys.argv[1]) as archive:
    found["config"] = json.loads(archive.read("config.json"))["config"]["layers"][-1]["config"]


def unseeded_angle():
    return vq.keras3.CircuitLayer(circuit, ["Z0"], [x]).get_weights()[0].item()


keras.utils.set_random_seed(1)
found["unseeded"] = [unseeded_angle(), unseeded_angle()]
keras.utils.set_random_seed(1)
found["unseeded"].append(unseeded_angle())

print(json.dumps(found))
