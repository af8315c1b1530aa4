"""What every algorithm stands on: spaces, environments, the collector, buffers, evaluation and `Agent`."""
