"""Opens a saved agent."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfq_vqdqn.algorithms import ALGORITHMS
from tfq_vqdqn.common.files import MODEL_FILE
from tfq_vqdqn.rl import archive
from tfq_vqdqn.rl.agent import Agent


def load(path: str | Path, custom_objects: Mapping[str, Any] | None = None, compile: bool = True) -> Agent:
    """Opens a saved agent or a run folder, ready to predict or to go on training. It runs no stored code.

        agent = vq.load("runs/frozen-lake-seed-0")
        agent = vq.load("mine.keras", custom_objects={"Mine": Mine})

    Args:
        custom_objects: By name, your own algorithm; and your own layers, optimizers or losses, unless they are
            registered with Keras.
        compile: Whether to restore the optimizer, loss and engine.

    Raises:
        ValueError: If the file is damaged or newer than this package, or needs something that was not given.
    """
    path = Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
    state, custom_objects = archive.read(path), dict(custom_objects or {})
    try:
        options = dict(state["options"])
        algorithm = _algorithm(str(options.pop("kind")), custom_objects)
        if not algorithm.takes_model:
            agent = algorithm(seed=state["seed"], **options)
            agent.set_state(state)
            return agent

        from tfq_vqdqn.models.registered import keras
        from tfq_vqdqn.models.safe_config import rebuild

        with keras.saving.custom_object_scope(custom_objects):
            agent = algorithm(rebuild(state["network"]), seed=state["seed"], **options)
            agent.set_state(state if compile else state | {"training": None})
            return agent
    except (ValueError, TypeError) as cause:
        raise ValueError(f"cannot load {path}: {str(cause).splitlines()[-1]}") from None
    except KeyError as missing:
        raise ValueError(f"cannot load {path}: it is damaged, with no entry {missing}") from None
    except (AttributeError, IndexError, OverflowError) as cause:
        raise ValueError(f"cannot load {path}: it may be damaged ({type(cause).__name__}: {cause})") from cause


def _algorithm(kind: str, custom_objects: Mapping[str, Any]) -> Any:
    if kind in ALGORITHMS:
        return ALGORITHMS[kind]
    name = kind.rpartition(":")[2].rpartition(".")[2]
    found = custom_objects.get(name)
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise ValueError(
            f"it holds an agent of the class {kind}, and a file never imports code: "
            f'import that class yourself, and pass custom_objects={{"{name}": {name}}}'
        )
    return found
