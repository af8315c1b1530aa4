"""Presents Keras 3 models, optimizers, schedules, losses and callbacks as the Keras 2 objects that agents handle.

A *twin* is Keras 2's own equivalent of an object, on the same variables. The kernels, devices and exports recognise
twins. Whatever has no twin is wrapped, and Keras 3 itself computes it. Use this package through `either_keras`.
"""

from tfq_vqdqn.models.keras3_adapter.callbacks import adapt_callback
from tfq_vqdqn.models.keras3_adapter.losses import adapt_loss
from tfq_vqdqn.models.keras3_adapter.models import adapt_model
from tfq_vqdqn.models.keras3_adapter.optimizers import adapt_optimizer, adapt_schedule

__all__ = ["adapt_callback", "adapt_loss", "adapt_model", "adapt_optimizer", "adapt_schedule"]
