"""A mixture of Keras 2 and Keras 3 that cannot work gets one sentence."""

import cirq
import gymnasium as gym
import keras
import numpy as np
import pytest
import sympy

import tfq_vqdqn as vq

pytestmark = pytest.mark.both_pythons


@pytest.fixture(params=["layer", "model"])
def keras2_part(request):
    if request.param == "model":
        return vq.QNetwork.for_env(gym.make("CartPole-v1"), layers=1, engine="fused")
    x, qubit = sympy.symbols("x0:4"), cirq.LineQubit(0)
    return vq.CircuitLayer(cirq.Circuit(cirq.rx(sum(x) + sympy.Symbol("w"))(qubit)), ["Z0"], x, engine="fused")


def test_a_keras3_sequential_refuses_a_keras2_circuit(keras2_part):
    with pytest.raises(ValueError, match=r"use vq\.keras3\.CircuitLayer"):
        keras.Sequential([keras2_part])


def test_a_keras3_functional_model_refuses_a_keras2_circuit(keras2_part):
    with pytest.raises(ValueError, match=r"use vq\.keras3\.CircuitLayer"):
        keras2_part(keras.Input((4,)))


def test_a_keras3_subclass_refuses_a_keras2_circuit(keras2_part):
    class Mixed(keras.Model):
        def build(self, input_shape):
            self.circuit = keras2_part

        def call(self, x):
            return self.circuit(x)

    with pytest.raises(ValueError, match=r"use vq\.keras3\.CircuitLayer"):
        Mixed()(np.zeros((1, 4)))
    assert np.isfinite(keras2_part(np.zeros((1, 4)))).all()


@pytest.mark.parametrize(
    "use",
    [lambda layer: vq.keras.Sequential([layer]), lambda layer: layer(vq.keras.Input(1))],
    ids=["sequential", "functional"],
)
def test_a_keras2_model_refuses_a_keras3_circuit(use):
    x, w = sympy.symbols("x w")
    with pytest.raises(ValueError, match=r"use vq\.CircuitLayer"):
        use(vq.keras3.CircuitLayer(cirq.Circuit(cirq.rx(x * w)(cirq.LineQubit(0))), ["Z0"], [x]))


@pytest.mark.parametrize(("outer", "inner"), [(2, 3), (3, 2)])
def test_an_agent_refuses_a_model_that_holds_a_layer_of_the_other_keras(outer, inner):
    libraries = {2: vq.keras, 3: keras}

    class Mixed(libraries[outer].Model):
        def __init__(self):
            super().__init__()
            self.hidden = [libraries[inner].layers.Dense(2, name="foreign")]

        def call(self, x):
            return self.hidden[0](x)

    with pytest.raises(ValueError, match=f"'foreign' belongs to Keras {inner}"):
        vq.DQN(Mixed()).bind(gym.make("CartPole-v1"))
