"""Circuits, readouts and OpenQASM. Cirq and sympy only."""
