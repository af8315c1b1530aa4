"""Matplotlib figures. None needs a display or touches pyplot."""
