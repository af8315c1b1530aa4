"""Opens a saved agent."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfq_vqdqn.algorithms import archive
from tfq_vqdqn.algorithms.agent import Agent
from tfq_vqdqn.algorithms.kinds import KINDS
from tfq_vqdqn.common.files import MODEL_FILE
from tfq_vqdqn.models.registered import keras
from tfq_vqdqn.models.safe_config import rebuild


def load(path: str | Path, custom_objects: Mapping[str, Any] | None = None, compile: bool = True) -> Agent:
    """The agent in a saved file or a run folder, ready to predict or to go on training. Runs no stored code.

    Args:
        custom_objects: Your own layers, optimizers or losses by name, unless they are registered with Keras.
        compile: Whether to restore the optimizer, loss and engine.
    """
    path = Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
    contents = archive.read(path)
    header = contents.header
    try:
        with keras.saving.custom_object_scope(dict(custom_objects or {})):
            kind = KINDS[header["options"]["kind"]]
            header["training"] = header.get("training") if compile else None
            network = [rebuild(header["network"])] if kind.has_network else []
            agent: Agent = kind.agent_class(*network, seed=header["seed"], **header["options"])
            agent.set_state(contents)
    except (ValueError, TypeError) as cause:
        raise ValueError(f"cannot load {path}: {str(cause).splitlines()[-1]}") from None
    except KeyError as missing:
        raise ValueError(f"cannot load {path}: it is damaged, with no entry {missing}") from None
    return agent
