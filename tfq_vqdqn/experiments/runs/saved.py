"""A finished run folder or a saved agent, opened for evaluation or export."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tfq_vqdqn.experiments.configs.environments import EnvMaker, env_maker
from tfq_vqdqn.experiments.configs.schema import Config, EnvConfig
from tfq_vqdqn.experiments.configs.stored import put_in_code, refuse_unnamed_code
from tfq_vqdqn.experiments.runs.folder import read_finished_config


class SavedRun:
    """`code` is what the user names with --env. An agent's file does not say which environment it trained on."""

    def __init__(self, path: Path, code: list[str]) -> None:
        self._path, self._code = path, code
        self._config = None if path.is_file() else read_finished_config(path)

    @property
    def seed(self) -> int:
        return int((self._config or self.agent).seed)

    @property
    def has_test_env(self) -> bool:
        return self._config is not None and self._config.test_env != self._config.env

    @cached_property
    def agent(self) -> Any:
        """On the fused engine where that can run it, since only its values are needed."""
        from tfq_vqdqn.algorithms.loading import load

        agent: Any = load(self._path, compile=False)
        with suppress(ValueError):  # the circuit is too large for that engine
            if agent.engine != "table":
                agent.compile(engine="fused")
        return agent

    def env_maker(self) -> EnvMaker:
        """For a run folder, that of the final test. A name in `code` that the config lacks takes its place."""
        if self._config:
            table = self._config.to_table()
            other_envs = put_in_code(table, self._code)
            played = Config(**table).test_env
            if other_envs:
                played = played.replace(id=other_envs[-1])
            refuse_unnamed_code({"env": played.model_dump(mode="json")}, self._code)
            return env_maker(played)
        if len(self._code) != 1:
            raise ValueError(
                "a saved agent needs one --env: an id such as CartPole-v1, module:Class or module:function"
            )
        return env_maker(EnvConfig(id=self._code[0]))

    def beside(self, name: str) -> Path:
        """The path for a file that is made from the run, such as a picture."""
        return self._path / name if self._config else self._path.with_name(f"{self._path.stem}-{name}")
