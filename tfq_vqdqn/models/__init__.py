"""Keras layers, Q-networks and the paper's optimizer. The only place that imports TensorFlow Quantum."""
