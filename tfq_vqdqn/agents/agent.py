"""What every agent offers to users, to Keras callbacks and to the episode loop."""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
import numpy as np

from tfq_vqdqn.agents import archive
from tfq_vqdqn.agents.callback_list import CallbackList, KerasModelFace
from tfq_vqdqn.agents.evaluation import Evaluation, Policy, play
from tfq_vqdqn.agents.loop import LOG_COLUMNS, run_episodes
from tfq_vqdqn.agents.options import AgentOptions
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.observations.layout import Layout, discrete_actions
from tfq_vqdqn.seeding import derive_seed, resolve_seed
from tfq_vqdqn.settings import Count, Settings, Whole

if TYPE_CHECKING:
    from tfq_vqdqn.devices.device import Device

DEFAULT_STEP_LIMIT = 10_000
_MAX_REMEMBERED_STATES = 2**16


class _Counts(Settings):
    episodes: Whole | None = None
    steps: Whole | None = None


class _Episodes(Settings):
    episodes: Count
    max_steps: Count | None


class Agent(KerasModelFace, ABC):
    """An ε-greedy learner of Q-values.

    Attributes:
        steps: Environment steps over all `fit` calls.
        log: Every episode of all `fit` calls, by column.
        notes: Anything JSON can hold; it is saved with the agent.
    """

    options_class: ClassVar[type[AgentOptions]]

    def __init__(self, seed: int | None, options: dict[str, Any]) -> None:
        self.options: Any = self.options_class(**options)
        self.seed = resolve_seed(seed)
        self.random = random.Random(derive_seed(self.seed, "exploration"))
        self.steps = 0
        self.log: dict[str, list[Any]] = {column: [] for column in LOG_COLUMNS}
        self.notes: dict[str, Any] = {}
        self.layout: Layout | None = None
        self.actions = range(0)
        self.training_env: gym.Env | None = None
        self._states: dict[Any, Any] = {}

    @property
    def episodes(self) -> int:
        return len(self.log["return"])

    def fit(
        self,
        env: gym.Env,
        episodes: int | None = None,
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int = 1,
    ) -> keras.callbacks.History:
        """Trains for this many more episodes or steps, whichever ends first. A second call continues the first.

        To callbacks an episode is an epoch and a step is a batch. The history has an entry for each episode
        of this call: return, length, loss (NaN before the first update), epsilon, steps (in total) and
        finished (0 if the budget or a callback cut the episode short).
        """
        budget = _Counts(episodes=episodes, steps=steps)
        if episodes is None and steps is None:
            raise ValueError("say how long to train: fit(env, episodes=...) or fit(env, steps=...)")
        self.bind(env)
        self.prepare_training()
        self.training_env, self.stop_training = env, False
        try:
            with CallbackList(self, callbacks or [], budget.episodes, budget.steps, verbose) as listeners:
                run_episodes(self, env, budget.episodes, budget.steps, listeners)
                self.finish_training()
        finally:
            self.training_env = None
            self.release()
        return listeners.history

    def evaluate(
        self,
        env: gym.Env,
        episodes: int = 10,
        device: "Device | None" = None,
        seed: int | None = None,
        max_steps: int | None = None,
    ) -> Evaluation:
        """Plays greedily, without touching anything that training uses.

        `seed` seeds the episodes; by default they follow from the agent's seed, and differ from its training
        episodes. An episode that passes `max_steps` (see `step_limit`) is cut, and counted in the result.
        """
        asked = _Episodes(episodes=episodes, max_steps=max_steps)
        self.bind(env)
        env = copy.deepcopy(env) if env is self.training_env else env
        first_seed = derive_seed(self.seed if seed is None else resolve_seed(seed), "evaluation")
        with self.undisturbed():
            policy = self.greedy_policy(device)
            return play(env, policy, self.actions, asked.episodes, first_seed, asked.max_steps or self.step_limit(env))

    @abstractmethod
    def predict(self, observations: Any, device: "Device | None" = None) -> np.ndarray:
        """Q-values for a list of observations, as an array (observations, actions)."""

    @abstractmethod
    def get_weights(self) -> list[np.ndarray]: ...

    @abstractmethod
    def set_weights(self, weights: Sequence[np.ndarray]) -> None: ...

    def count_params(self) -> int:
        return sum(weight.size for weight in self.get_weights())

    def save(self, filepath: str | Path, overwrite: bool = True, options: None = None) -> None:
        """Writes one file, from which `vq.load` continues exactly where this agent is."""
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists")
        self.release()
        archive.write(Path(filepath), self.get_state())

    def save_weights(self, filepath: str | Path, overwrite: bool = True, options: None = None) -> None:
        """The same as `save`; `ModelCheckpoint(save_weights_only=True)` calls it."""
        self.save(filepath, overwrite)

    def load_weights(self, filepath: str | Path) -> None:
        """Takes only the weights from a saved agent."""
        self.set_weights(archive.read(Path(filepath)).group("weights"))

    def step_limit(self, env: gym.Env) -> int:
        registered = env.spec.max_episode_steps if env.spec else None
        return int(self.options.max_episode_steps or registered or DEFAULT_STEP_LIMIT)

    def bind(self, env: gym.Env) -> None:
        """Adopts the first environment's spaces, and checks that later ones match them."""
        actions, layout = discrete_actions(env), Layout.of(env.observation_space)
        if self.layout and (layout.parts, layout.sizes) != (self.layout.parts, self.layout.sizes):
            raise ValueError(f"this agent was built for other observations than {env.observation_space}")
        if self.actions and len(actions) != len(self.actions):
            raise ValueError(f"this agent has {len(self.actions)} actions, but the environment has {len(actions)}")
        if not self.layout:
            self.adopt(layout, len(actions))
        self.layout, self.actions = self.layout or layout, actions

    def all_rows(self) -> np.ndarray:
        """Every observation of a finite space that the agent can take, flattened."""
        assert self.layout
        return self.layout.all_rows()

    def encoder(self) -> Callable[[Any], Any]:
        """Observation to state. Each of finitely many observations is encoded once."""
        layout, states = self.layout, self._states
        assert layout
        if not layout.finite:
            return self.encode

        def remembered(observation: Any) -> Any:
            try:
                key, state = observation, states.get(observation)
            except TypeError:  # arrays and dicts cannot be keys
                state = states.get(key := layout.rows([observation]).tobytes())
            if state is None:
                state = self.encode(observation)
                if len(states) < _MAX_REMEMBERED_STATES:
                    states[key] = state
            return state

        return remembered

    def get_state(self) -> archive.Contents:
        header = {
            "options": self.options.model_dump(),
            "seed": self.seed,
            "steps": self.steps,
            "random": self.random.getstate()[1],
            "layout": self.layout and self.layout.get_config(),
            "actions": [self.actions.start, self.actions.stop],
            "notes": self.notes,
        }
        contents = archive.Contents(header, {f"log/{name}": np.array(column) for name, column in self.log.items()})
        contents.put_group("weights", self.get_weights())
        return contents

    def set_state(self, contents: archive.Contents) -> None:
        header = contents.header
        self.steps, self.notes, self.actions = header["steps"], header["notes"], range(*header["actions"])
        self.random.setstate((3, tuple(header["random"]), None))
        self.layout = header["layout"] and Layout(**header["layout"])
        self.log = {name: column.tolist() for name, column in contents.named("log").items()}
        self.set_weights(contents.group("weights"))

    # The rest is what the episode loop and evaluation ask of each kind of agent.

    @abstractmethod
    def adopt(self, layout: Layout, actions: int) -> None:
        """Builds whatever depends on the spaces."""

    @abstractmethod
    def encode(self, observation: Any) -> Any: ...

    @abstractmethod
    def greedy_policy(self, device: "Device | None") -> Policy: ...

    @abstractmethod
    def begin_episode(self) -> None: ...

    @abstractmethod
    def act(self, state: Any) -> int:
        """The greedy action in training, counted from 0."""

    @abstractmethod
    def learn(
        self, state: Any, action: int, reward: float, after: Any, terminated: bool, ended: bool, acts_next: bool
    ) -> float | None:
        """Takes in one step, and returns the loss if it made an update.

        `acts_next` says whether the loop is about to ask `act` about the state `after`.
        """

    def prepare_training(self) -> None:
        """Raises if the agent cannot train yet."""

    def finish_training(self) -> None:
        """Runs before the callbacks' `on_train_end`."""

    def release(self) -> None:
        """Makes the Keras variables current."""

    def undisturbed(self) -> AbstractContextManager[None]:
        return nullcontext()
