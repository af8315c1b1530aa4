"""Keras layers, networks and the paper's optimizer. The only place that imports TensorFlow."""
