"""PennyLane default.qubit, or default.mixed with noise, under jax.jit, complex64.

Variants: broadcast (default), vmap, layerscan (W2-W5: lax.scan over a one-layer QNode); add +loop1000.
"""

import jax
import jax.numpy as jnp
import jax_dqn
import pennylane as qml
from common import observable_signs, workload
from pl_circuit import make_circuit, make_q, reuploading_layer

w = workload("broadcast")
qnode = qml.qnode(
    qml.device("default.mixed" if w.kind == "n" else "default.qubit", wires=w.n),
    interface="jax",
    diff_method="backprop",
)


@qnode
def layer(psi, theta, x):
    qml.StatePrep(psi, range(w.n), validate_norm=False)
    reuploading_layer(w.n, theta, x)
    return qml.state()


def q_layerscan(p, x):
    psi = jnp.zeros((len(x), 2**w.n), "c8").at[:, 0].set(1)
    psi, _ = jax.lax.scan(lambda psi, args: (layer(psi, *args), None), psi, (p["theta"], p["lam"][:, None] * x))
    return (psi.real**2 + psi.imag**2) @ observable_signs(w).T * p["out"]


q = q_layerscan if "layerscan" in w.variant else make_q(w, qnode(make_circuit(w)), jnp.stack)
jax_dqn.run("pl_jax", w, jax.vmap(q, (None, 0)) if "vmap" in w.variant else q)
