"""Fused gates on a tile of amplitudes, forwards and backwards.

An amplitude is two vectors, real then imaginary. A fused gate is a unit quaternion, w - i(xX + yY + zZ).

A gate's *torque* is the gradient of the loss for three imagined rotations just after it, about its qubit's X, Y and
Z axes. One pass over the state gives it, and the gradients of all the gate's own rotations follow from it.
"""

from typing import TYPE_CHECKING, Any

from tfq_vqdqn.quantum.simulator.angles import add_gradient, full_turn
from tfq_vqdqn.quantum.simulator.lanes import Pointer, Vector, advance, splat
from tfq_vqdqn.quantum.simulator.native import fill, inline_kernel, kernel
from tfq_vqdqn.quantum.simulator.tiles import Tile, load, store

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.simulator.statevector import StateVector

Quaternion = tuple[Vector, Vector, Vector, Vector]


@kernel
def compose(model: "StateVector") -> None:
    """Multiplies each gate's rotations into one quaternion."""
    for number in range(model.gate_count):
        gate = model.gates[number]
        w, x, y, z = splat(1), splat(0), splat(0), splat(0)
        for k in range(gate.rotations_from, gate.rotations_to):
            c, s, axis = model.angles.cosine[k], model.angles.sine[k], model.axes[k]
            if axis == 0:
                w, x, y, z = c * w - s * x, c * x + s * w, c * y - s * z, c * z + s * y
            elif axis == 1:
                w, x, y, z = c * w - s * y, c * x + s * z, c * y + s * w, c * z - s * x
            else:
                w, x, y, z = c * w - s * z, c * x - s * y, c * y + s * x, c * z + s * w
        quaternion = advance(model.quaternions, 4 * number)
        quaternion[0], quaternion[1], quaternion[2], quaternion[3] = w, x, y, z


@inline_kernel
def _rotate_pair(source: Tile, target: Tile, i: int, j: int, w: Vector, x: Vector, y: Vector, z: Vector) -> None:
    (re0, im0), (re1, im1) = load(source, i), load(source, j)
    store(target, i, w * re0 + z * im0 - y * re1 + x * im1, w * im0 - z * re0 - y * im1 - x * re1)
    store(target, j, y * re0 + x * im0 + w * re1 - z * im1, y * im0 - x * re0 + w * im1 + z * re1)


@inline_kernel
def apply_gate(pairs: Pointer, gate: Any, quaternion: Quaternion, source: Tile, target: Tile) -> None:
    """The target may be the source."""
    (w, x, y, z), flip = quaternion, gate.flip
    for k in range(gate.pairs_from, gate.negative_from):
        _rotate_pair(source, target, pairs[k], pairs[k] ^ flip, w, x, y, z)
    for k in range(gate.negative_from, gate.pairs_to):
        _rotate_pair(source, target, pairs[k], pairs[k] ^ flip, w, x * -1, y * -1, z)


@inline_kernel
def undo_gate(
    pairs: Pointer, gate: Any, quaternion: Quaternion, sources: tuple[Tile, Tile], targets: tuple[Tile, Tile]
) -> tuple[Vector, Vector, Vector]:
    """Undoes the gate on the state and the adjoint, and returns its torque: Im <adjoint|P|state> for P = X, Y, Z."""
    (w, x, y, z), (state, adjoint), (new_state, new_adjoint) = quaternion, sources, targets
    flip, start, stop = gate.flip, gate.pairs_from, gate.negative_from
    along_x = along_y = along_z = splat(0)
    for _ in range(2):
        for k in range(start, stop):
            i = pairs[k]
            j = i ^ flip
            (re0, im0), (re1, im1) = load(state, i), load(state, j)
            (a0, b0), (a1, b1) = load(adjoint, i), load(adjoint, j)
            along_x += a0 * im1 - b0 * re1 + a1 * im0 - b1 * re0
            along_y += a1 * re0 + b1 * im0 - a0 * re1 - b0 * im1
            along_z += a0 * im0 - b0 * re0 - a1 * im1 + b1 * re1
            # Negating w inverts the gate but for a sign, which the state and the adjoint share.
            _rotate_pair(state, new_state, i, j, w * -1, x, y, z)
            _rotate_pair(adjoint, new_adjoint, i, j, w * -1, x, y, z)
        # X and Y are negative on the second run of pairs.
        start, stop, x, y, along_x, along_y = stop, gate.pairs_to, x * -1, y * -1, along_x * -1, along_y * -1
    return along_x, along_y, along_z


@kernel
def resolve_torques(model: "StateVector", weights: Pointer, features: Pointer, gradients: Pointer) -> None:
    """A rotation's gradient is the torque along its axis, carried back through the gate's later rotations."""
    for number in range(model.first_trainable, model.gate_count):
        gate, torque = model.gates[number], advance(model.torques, 3 * number)
        x, y, z = torque[0], torque[1], torque[2]
        fill(torque, 3, 0)
        for k in range(gate.rotations_to - 1, gate.rotations_from - 1, -1):
            c, s = full_turn(model.angles, k)
            if model.axes[k] == 0:
                gradient, y, z = x, c * y + s * z, c * z - s * y
            elif model.axes[k] == 1:
                gradient, z, x = y, c * z + s * x, c * x - s * z
            else:
                gradient, x, y = z, c * x + s * y, c * y - s * x
            add_gradient(model.angles, k, gradient, weights, features, gradients)
