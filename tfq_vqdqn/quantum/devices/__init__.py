"""Noise, transpiling and sampling. The only place that imports Qiskit."""
