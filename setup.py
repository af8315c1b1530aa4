from pathlib import Path

from setuptools import find_packages, setup

here = Path(__file__).parent
lines = (here / "requirements.txt").read_text(encoding="utf-8").splitlines()
dask = ["dask[distributed]>=2025.1"]
box2d = ["box2d>=2.3.10,<3"]
tools = [
    "pytest",
    "pytest-xdist",
    "hypothesis",
    "ruff",
    "mypy",
    "import-linter",
    "build",
    "setuptools",
    "nbclient",
    "ipykernel",
]

setup(
    name="tfq_vqdqn",
    version="0.2.0",
    description="Quantum deep Q-learning with Cirq, TensorFlow Quantum and Qiskit Aer",
    long_description=(here / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11,<3.14",
    packages=find_packages(include=["tfq_vqdqn*"]),
    package_data={
        "tfq_vqdqn": [
            "py.typed",
            "*.pyi",
            "tuning/*.toml",
            "configs/presets/*.toml",
            "reports/*.toml",
            "reports/templates/*",
        ]
    },
    install_requires=[requirement for line in lines if (requirement := line.partition("#")[0].strip())],
    extras_require={"dask": dask, "box2d": box2d, "dev": [*dask, *box2d, *tools]},
    entry_points={"console_scripts": ["vqdqn = tfq_vqdqn.cli:main"]},
)
