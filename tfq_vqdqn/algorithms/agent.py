"""What every agent offers: `fit` with callbacks, the log, evaluation and saving."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
import numpy as np

from tfq_vqdqn.algorithms import archive
from tfq_vqdqn.algorithms.evaluating import evaluate
from tfq_vqdqn.algorithms.options import AgentOptions
from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.seeding import resolve_seed
from tfq_vqdqn.common.settings import Settings, Whole
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.keras_internals import KerasModelFace
from tfq_vqdqn.quantum.devices.options import Estimate
from tfq_vqdqn.rl.callbacks.callback_list import CallbackList
from tfq_vqdqn.rl.envs import masks
from tfq_vqdqn.rl.envs.normalisers import Normalisers, Statistics
from tfq_vqdqn.rl.envs.wrappers import step_limit
from tfq_vqdqn.rl.evaluation.play import Evaluation, Policy
from tfq_vqdqn.rl.spaces.actions import Actions, actions_config, actions_from_config, discrete_actions, spaces_of
from tfq_vqdqn.rl.spaces.layout import Layout

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class _Counts(Settings):
    episodes: Whole | None = None
    steps: Whole | None = None


class Agent(Summarised, KerasModelFace, ABC):
    """Each kind of agent adds its way of gathering steps and learning from them.

    Attributes:
        steps: Environment steps over all `fit` calls.
        log: Every episode of all `fit` calls, by column.
        notes: Anything JSON can hold; it is saved with the agent.
    """

    options_class: ClassVar[type[AgentOptions]]
    log_columns: ClassVar[tuple[str, ...]]
    gives_q_values: ClassVar[bool] = False

    def __init__(self, seed: int | None, options: dict[str, Any]) -> None:
        self._options: Any = self.options_class(**options)
        self.seed = resolve_seed(seed)
        self.steps = 0
        self.log: dict[str, list[Any]] = {column: [] for column in self.log_columns}
        self.notes: dict[str, Any] = {}
        self.layout: Layout | None = None
        self.actions: Any = range(0)
        self.training_env: Any = None
        self._training_envs: list[Any] = []
        self._normalisers: Normalisers | None = None
        self._statistics: Statistics = {}
        self.env_was_borrowed = False  # by an evaluation, so that an episode under way must be repeated

    @property
    def options(self) -> Any:
        """Change them with `agent.options = agent.options.replace(gamma=0.9)`."""
        return self._options

    @options.setter
    def options(self, options: AgentOptions) -> None:
        if not isinstance(options, self.options_class):
            raise ValueError(f"expected agent.options.replace(...), got {options!r:.80}")
        self.take_options(options.replace())  # checked again, since pydantic's own copies are not

    @property
    def episodes(self) -> int:
        return len(self.log["return"])

    @property
    def statistics(self) -> Statistics:
        """Those of the training environment's normalising wrappers."""
        return self._normalisers.read() if self._normalisers else self._statistics

    @statistics.setter
    def statistics(self, statistics: Statistics) -> None:
        if self._normalisers:
            self._normalisers.write(statistics)
        self._statistics = statistics

    @property
    def engine(self) -> str:
        return "table"

    @property
    def path(self) -> str | None:
        """Which of the fused engine's two paths trains this agent, if either."""
        return None

    @property
    def layers(self) -> Sequence[keras.layers.Layer]:
        return ()

    def fit(
        self,
        env: Any,
        episodes: int | None = None,
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int = 1,
    ) -> keras.callbacks.History:
        """Trains for this many more episodes or steps, whichever ends first. A second call continues the first.

        To callbacks an episode is an epoch and a step is a batch. The history has an entry for each episode
        of this call: return, length, loss (NaN before the first update), epsilon, steps (in total) and
        finished (0 if the budget or a callback cut the episode short).

        `env` is an environment or a function that makes one. Policy-gradient agents, which log no epsilon, also take
        a list of environments or a vector environment.
        """
        budget = _Counts(episodes=episodes, steps=steps)
        if episodes is None and steps is None:
            raise ValueError("say how long to train: fit(env, episodes=...) or fit(env, steps=...)")
        if self.training_env is not None:
            raise ValueError("this agent is already in a call of fit")
        last_episode = math.inf if budget.episodes is None else self.episodes + budget.episodes
        last_step = math.inf if budget.steps is None else self.steps + budget.steps
        with ExitStack() as stack:
            envs = self.training_envs(env, stack)
            self.bind(envs[0])
            self.prepare_training()
            normalisers = Normalisers(envs[0])
            normalisers.write(self._statistics)
            self.training_env, self._training_envs, self._normalisers = env, envs, normalisers or None
            self.stop_training = False
            try:
                listeners = CallbackList(self, callbacks or [], budget.episodes, budget.steps, verbose)
                with self.training_call(budget.episodes, budget.steps), listeners:
                    self.gather(envs, last_episode, last_step, listeners)
                    self.finish_training()
            finally:
                self.training_env, self._training_envs = None, []
                self._normalisers, self._statistics = None, normalisers.read()
                self.release()
        return listeners.history

    def trains_on(self, env: Any) -> bool:
        """Whether `fit` is using this very environment, under whatever wrappers."""
        return any(env.unwrapped is own.unwrapped for own in self._training_envs)

    def evaluate(
        self,
        env: gym.Env | Callable[[], gym.Env],
        episodes: int = 10,
        device: "Device | None" = None,
        seed: int | None = None,
        max_steps: int | None = None,
        table: bool = False,
        steps: int = 0,
    ) -> Evaluation:
        """Plays greedily, without changing how training goes on.

        Args:
            env: An environment, or a function that makes one. With a function and a device, episodes are played
                side by side, so that one job carries a step of each.
            seed: Seeds the episodes. By default they follow from the agent's seed, and differ from those of training.
            max_steps: Where to cut an episode; see `step_limit`. The result counts those that were cut.
            table: On a small discrete task, read every state once, in one job, and play all episodes on those values.
            steps: Play further whole episodes until they add up to this many steps.
        """
        return evaluate(self, env, episodes, device, seed, max_steps, table, steps)

    def choose(self, observation: Any, mask: Any = None) -> Any:
        """The greedy action, ready for `env.step`, of those that `mask` or the observation's own mask allows."""
        if mask is None and self.options.masks and isinstance(observation, Mapping):
            mask = observation.get(masks.KEY)
        values = self.predict([observation])[0]
        masks.check_allows_any(allowed := masks.as_mask(mask, len(values)))
        return self.actions[self.greedy_choice(values, allowed)]

    @abstractmethod
    def predict(self, observations: Any, device: "Device | None" = None) -> np.ndarray:
        """The model's outputs, as an array (observations, outputs): Q-values, or a policy's scores or means."""

    @abstractmethod
    def get_weights(self) -> list[np.ndarray]: ...

    @abstractmethod
    def set_weights(self, weights: Sequence[np.ndarray]) -> None: ...

    @abstractmethod
    def count_params(self) -> int: ...

    def save(self, filepath: str | Path, overwrite: bool = True, options: None = None) -> None:
        """Writes one file, from which `vq.load` continues exactly where this agent is."""
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists")
        with self.holding_still():
            self.release()
            archive.write(Path(filepath), self.get_state())

    def save_weights(self, filepath: str | Path, overwrite: bool = True, options: None = None) -> None:
        """The same as `save`; `ModelCheckpoint(save_weights_only=True)` calls it."""
        self.save(filepath, overwrite)

    def load_weights(self, filepath: str | Path) -> None:
        """Takes from a saved agent only its weights, and the normalising statistics that they were trained on."""
        self.take_weights(archive.read(Path(filepath)))

    def take_weights(self, contents: archive.Contents) -> None:
        self.set_weights(contents.group("weights"))
        self.statistics = contents.named("statistics")

    def described(self) -> tuple[str, Rows]:
        text = f"{type(self).__name__}: {self.count_params():,} parameters, engine {self.engine}, seed {self.seed}"
        recent = self.log["return"][-20:]
        trained = f"{self.steps:,} steps in {self.episodes:,} episodes; the last {len(recent)} averaged"
        return f"{text}, " + (f"{trained} {np.mean(recent):.4g}" if recent else "not trained"), []

    def step_limit(self, env: gym.Env) -> int:
        """`max_episode_steps`, else the environment's own time limit, else 10,000."""
        return int(self.options.max_episode_steps or step_limit(env))

    def bind(self, env: Any) -> None:
        """Adopts the first environment's spaces, and checks that later ones match them."""
        actions, layout = self.actions_in(env), Layout.of(space := spaces_of(env)[0])
        if self.layout and (layout.parts, layout.sizes) != (self.layout.parts, self.layout.sizes):
            raise ValueError(f"this agent was built for other observations than {space}")
        if self.actions and len(actions) != len(self.actions):
            raise ValueError(f"this agent has {len(self.actions)} actions, but the environment has {len(actions)}")
        if not self.layout:
            self.adopt(layout, len(actions))
        self.layout, self.actions = self.layout or layout, actions

    def all_rows(self) -> np.ndarray:
        """Every observation of a finite space that the agent can take, flattened."""
        assert self.layout
        return self.layout.all_rows()

    def record(self, row: Sequence[Any]) -> dict[str, Any]:
        """Adds an episode to the log, and returns it as the callbacks' logs."""
        logs = dict(zip(self.log_columns, row, strict=True))
        for name, value in logs.items():
            self.log[name].append(value)
        return logs

    def get_state(self) -> archive.Contents:
        header = {
            "options": self.options.model_dump(),
            "seed": self.seed,
            "steps": self.steps,
            "layout": self.layout and self.layout.get_config(),
            "actions": actions_config(self.actions),
            "notes": self.notes,
        }
        contents = archive.Contents(header, {})
        contents.put_named("log", {name: np.array(column) for name, column in self.log.items()})
        contents.put_named("statistics", self.statistics)
        contents.put_group("weights", self.get_weights())
        return contents

    def set_state(self, contents: archive.Contents) -> None:
        header = contents.header
        self.steps, self.notes, self.actions = header["steps"], header["notes"], actions_from_config(header["actions"])
        self.layout = header["layout"] and Layout(**header["layout"])
        self.log = {name: column.tolist() for name, column in contents.named("log").items()}
        self.take_weights(contents)

    # The rest is what each kind of agent supplies.

    @abstractmethod
    def adopt(self, layout: Layout, actions: int) -> None:
        """Builds whatever depends on the spaces."""

    @abstractmethod
    def gather(self, envs: list[Any], last_episode: float, last_step: float, listeners: CallbackList) -> None:
        """Plays and learns until `episodes` or `steps` reaches its limit, or `stop_training` is set."""

    @abstractmethod
    def greedy_policy(self, device: "Device | None", table: bool = False) -> Policy:
        """For use while `holding_still` is open."""

    def cost_of_reading(self, samples: int) -> Estimate:
        """What a backend would be sent for the outputs of this many observations."""
        return Estimate(1, 0)

    def hardware_cost(self, evaluation_steps: int) -> int:
        """The circuits that training so far would have taken on hardware."""
        return 0

    def training_call(self, episodes: int | None, steps: int | None) -> AbstractContextManager[None]:
        """Open for the length of `fit`."""
        return nullcontext()

    def actions_in(self, env: Any) -> Actions:
        """Raises if this kind of agent cannot take them."""
        return discrete_actions(env)

    def training_envs(self, env: Any, stack: ExitStack) -> list[Any]:
        """From what `fit` is given. `stack` closes those that are made here."""
        return [stack.enter_context(env()) if callable(env) else env]

    def greedy_choice(self, outputs: np.ndarray, mask: masks.Mask) -> Any:
        return masks.best_allowed(outputs, mask)

    def take_options(self, options: Any) -> None:
        self._options = options

    def prepare_training(self) -> None:
        """Raises if the agent cannot train yet."""

    def finish_training(self) -> None:
        """Runs before the callbacks' `on_train_end`."""

    def release(self) -> None:
        """Makes the Keras variables current."""

    def holding_still(self) -> AbstractContextManager[Any]:
        """Keeps other threads from training the agent while this is open."""
        return nullcontext()
