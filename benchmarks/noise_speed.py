"""Noisy evaluation and training, beside plain use of Aer: python benchmarks/noise_speed.py"""

import gymnasium as gym
import numpy as np
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from timing import seconds

import tfq_vqdqn as vq
from tfq_vqdqn.quantum.devices.snapshots import snapshot

SHOTS, BATCH = 1024, 5
aer = AerSimulator(noise_model=NoiseModel.from_backend_properties(snapshot("valencia").properties()))
generator = np.random.default_rng(0)


def aer_job(agent, circuits):
    """Seconds for one job of this many bindings of the transpiled circuit."""
    circuit = vq.Device("valencia").runner(agent.network.quantum.variational).circuits[0].physical
    binds = [{parameter: generator.normal(size=circuits) for parameter in circuit.parameters}]
    return seconds(lambda: aer.run(circuit, shots=SHOTS, parameter_binds=binds).result())


def first_evaluation(name):
    """Seconds and steps for a circuit that has never been transpiled, on a device that is already loaded."""
    agent, device, results = (vq.DQN(vq.keras.models.clone_model(trained.network)), vq.Device(name, SHOTS, seed=0), [])
    agent.set_weights(trained.get_weights())
    return seconds(lambda: results.append(agent.evaluate(lake, 100, device)), 1), sum(results[0].lengths)


lake, trained = gym.make("vqdqn/FrozenLake-v0"), vq.train("frozen-lake", engine="fused", verbose=0).agent
(small, steps), (large, _) = (min(first_evaluation(name) for _ in range(3)) for name in ("valencia", "fez"))
one_job = aer_job(trained, 1)
print(f"100 lake episodes ({steps} steps), transpiling included: {small:.2f} s; one Aer job {one_job * 1e3:.0f} ms")
print(f"  {steps * one_job / small:.0f}× faster than a job a step; 156 qubits cost {large / small:.2f}× as much as 5")

for channels in (2, 4):
    env = gym.make("vqdqn/CognitiveRadio-v0", channels=channels)
    agent = vq.DQN(vq.QNetwork.for_env(env, seed=0), batch_size=BATCH, seed=0)
    agent.compile(vq.RMSprop(), engine="fused", device=vq.Device("valencia", SHOTS))
    agent.fit(env, steps=20, verbose=0)
    fused = seconds(lambda agent=agent, env=env: agent.fit(env, steps=3000, verbose=0)) / 3000
    reading, shifting = agent.learner.circuits_per_sample()
    shifted = aer_job(agent, circuits := BATCH * (2 * reading + shifting))
    print(
        f"{channels} qubits: a whole fused step {fused * 1e6:.0f} µs; one Aer job of {circuits} "
        f"bindings {shifted * 1e3:.0f} ms; {shifted / fused:,.0f}×"
    )


def cartpole_step(env, episodes, simulator):
    """Microseconds for each environment step."""
    device, steps = vq.Device("valencia", SHOTS, seed=0, simulator=simulator), []
    limit = 40 if simulator == "aer" else None
    total = seconds(lambda: steps.append(sum(balancer.evaluate(env, episodes, device, len(steps), limit).lengths)))
    return total / min(steps) * 1e6


balancer = vq.train("cartpole", engine="fused", verbose=0).agent
for simulator in ("aer", "fused"):
    alone = cartpole_step(gym.make("CartPole-v1"), 2, simulator)
    together = cartpole_step(lambda: gym.make("CartPole-v1"), 20, simulator)
    print(f"cartpole on {simulator}: {alone:,.0f} µs a step on one environment, {together:,.0f} µs on 20 side by side")
