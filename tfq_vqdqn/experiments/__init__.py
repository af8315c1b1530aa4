"""Configs, presets, runs and studies. Only `training` and what it imports load TensorFlow."""
