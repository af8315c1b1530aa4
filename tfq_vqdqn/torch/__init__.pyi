from .layer import CircuitLayer as CircuitLayer
from .qnode import accelerate as accelerate
