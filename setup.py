from pathlib import Path

from setuptools import find_packages, setup

here = Path(__file__).parent
lines = (here / "requirements.txt").read_text(encoding="utf-8").splitlines()
extras = {
    "dask": ["dask[distributed]>=2027.1"],
    # From Python 3.14 on this is box2d-py, which has no wheels: see docs/install.md.
    "box2d": ["gymnasium[box2d]"],
    "torch": ["torch>=2.16,<3"],
    "jax": ["jax>=0.12,<0.13"],
    "pennylane": ["pennylane>=0.45,<0.46", "torch>=2.16,<3"],
}
test = ["pytest", "pytest-xdist", "hypothesis"]
frameworks = [*extras["jax"], *extras["pennylane"], "stable-baselines3"]
tools = ["ruff", "mypy", "import-linter", "build", "setuptools", "nbclient", "ipykernel"]

setup(
    name="tfq_vqdqn",
    version="0.3.0",
    description="Quantum deep Q-learning with Cirq, TensorFlow Quantum and Qiskit Aer",
    long_description=(here / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.12,<3.15",
    packages=find_packages(include=["tfq_vqdqn*"]),
    package_data={"tfq_vqdqn": ["py.typed", "**/*.pyi", "**/*.toml", "**/*.html"]},
    install_requires=[requirement for line in lines if (requirement := line.partition("#")[0].strip())],
    extras_require={**extras, "test": test, "dev": [*extras["dask"], *frameworks, *test, *tools]},
    entry_points={"console_scripts": ["vqdqn = tfq_vqdqn.cli.__main__:main"]},
)
