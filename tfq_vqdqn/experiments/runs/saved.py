"""A finished run folder or a saved agent, opened for evaluation or export."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tfq_vqdqn.experiments.configs.algorithms import is_algorithm
from tfq_vqdqn.experiments.configs.environments import EnvMaker, env_maker
from tfq_vqdqn.experiments.configs.references import bare_name, module_of
from tfq_vqdqn.experiments.configs.schema import Config, EnvConfig
from tfq_vqdqn.experiments.configs.stored import put_in_code, refuse_unnamed_code
from tfq_vqdqn.experiments.runs.folder import read_finished_config


class SavedRun:
    """`code` is what the user names with --env or --code. An agent's file does not name its environment."""

    def __init__(self, path: Path, code: list[str]) -> None:
        self._path, self._code = path, code
        self._config = None if path.is_file() else read_finished_config(path)
        self._table = self._config.to_table() if self._config else {}
        self._unmatched = put_in_code(self._table, code)

    @property
    def seed(self) -> int:
        return int((self._config or self.agent).seed)

    @property
    def has_test_env(self) -> bool:
        return self._config is not None and self._config.test_env != self._config.env

    @cached_property
    def agent(self) -> Any:
        """On the fused engine where that can run it, since only its values are needed."""
        from tfq_vqdqn.experiments.loading import load

        refuse_unnamed_code({"agent": self._table.get("agent")}, self._code)
        own_classes = {found.__name__: found for name in self._code if (found := _algorithm_named(name))}
        agent: Any = load(self._path, own_classes, compile=False)
        with suppress(ValueError):  # the circuit is too large for that engine
            if agent.takes_model:
                agent.compile(engine="fused")
        return agent

    def env_maker(self) -> EnvMaker:
        """For a run folder, that of the final test. A name in `code` that the config lacks takes its place."""
        envs = [name for name in self._unmatched if not _algorithm_named(name)]
        if self._config:
            played = Config(**self._table).test_env
            if envs:
                played = played.replace(id=envs[-1])
            needed = {"env": played.model_dump(mode="json"), "agent": self._table["agent"]}
            refuse_unnamed_code(needed, self._code)
            return env_maker(played)
        if len(envs) != 1:
            raise ValueError(
                "a saved agent needs one --env: an id such as CartPole-v1, module:Class or module:function"
            )
        return env_maker(EnvConfig(id=envs[0]))

    def beside(self, name: str) -> Path:
        """The path for a file that is made from the run, such as a picture."""
        return self._path / name if self._config else self._path.with_name(f"{self._path.stem}-{name}")


def _algorithm_named(name: str) -> Any:
    """The class, if the name is that of an algorithm and not of an environment or other code."""
    found = getattr(module_of(name, "--code"), bare_name(name), None)
    return found if is_algorithm(found) else None
