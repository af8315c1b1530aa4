"""Where algorithms keep experience."""
