"""Q-values and one update on a batch: on TensorFlow Quantum, or on the fused kernels."""
