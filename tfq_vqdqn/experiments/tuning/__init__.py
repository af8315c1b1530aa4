"""Searches for settings, on Optuna."""
