"""Circuits in PyTorch: a module for your own circuit, and a faster form of a PennyLane QNode."""

import lazy_loader

# The names are listed in __init__.pyi. Loading them on first use spares `CircuitLayer` the need for PennyLane.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
