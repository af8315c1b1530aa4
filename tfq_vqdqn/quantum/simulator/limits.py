"""The simulator's size limits."""

MAX_BYTES = 2 * 2**30


def check_size(qubits: int, max_qubits: int, needed_bytes: int, job: str) -> None:
    if qubits > max_qubits or needed_bytes > MAX_BYTES:
        raise ValueError(
            f"{job} on {qubits} qubits needs about {needed_bytes / 2**30:.2f} GiB; the fused engine's limits "
            f'are {max_qubits} qubits and {MAX_BYTES / 2**30:g} GiB. Use a smaller model, or engine="tfq" and Aer'
        )
