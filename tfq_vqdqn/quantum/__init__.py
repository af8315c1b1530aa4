"""Circuits, the simulator and devices. `QuantumFunction` is the front door. It knows nothing of Keras or RL."""
