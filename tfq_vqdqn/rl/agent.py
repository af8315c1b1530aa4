"""The base of every algorithm."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import gymnasium as gym
import numpy as np
from pydantic import Field

from tfq_vqdqn.common.display import Rows, Summarised
from tfq_vqdqn.common.forks import reentrant_lock
from tfq_vqdqn.common.seeding import derive_seed, resolve_seed
from tfq_vqdqn.common.settings import Count, Settings, Share, Whole
from tfq_vqdqn.quantum.devices.options import Estimate
from tfq_vqdqn.rl import archive
from tfq_vqdqn.rl.attributes import attribute_states, restore_attributes
from tfq_vqdqn.rl.callbacks.keras_face import KerasModelFace
from tfq_vqdqn.rl.collector import Episode, Policy, Transition
from tfq_vqdqn.rl.distributions import Distribution, distribution_for
from tfq_vqdqn.rl.envs.masks import KEY, Mask, as_mask
from tfq_vqdqn.rl.envs.normalisers import Statistics
from tfq_vqdqn.rl.envs.wrappers import step_limit
from tfq_vqdqn.rl.evaluation.evaluate import evaluate
from tfq_vqdqn.rl.evaluation.players import player_for
from tfq_vqdqn.rl.evaluation.result import Evaluation
from tfq_vqdqn.rl.hyperparameters import HasHyperparameters, Option, argument
from tfq_vqdqn.rl.memory import MemoryReader
from tfq_vqdqn.rl.spaces.actions import (
    Actions,
    ContinuousActions,
    actions_config,
    actions_from_config,
    actions_of,
    check_allows_any,
    spaces_of,
)
from tfq_vqdqn.rl.spaces.caching import cached
from tfq_vqdqn.rl.spaces.encoding import Encoding
from tfq_vqdqn.rl.spaces.layout import Layout
from tfq_vqdqn.rl.training_loop import TrainingLoop, no_progress

if TYPE_CHECKING:
    from tfq_vqdqn.models.backend import keras
    from tfq_vqdqn.quantum.devices.device import Device

Environments = Annotated[Count, Field(le=4096)]
_ACTION_KINDS = {"range": "discrete", "SeveralActions": "multi-discrete", "ContinuousActions": "continuous"}
# What `dir(agent)` and completion show of the package's own names. The rest serves subclasses, callbacks and runs.
_FOR_USERS = {
    *("compile", "bind", "fit", "evaluate", "choose", "predict", "policy", "save", "load_weights", "get_weights"),
    *("set_weights", "count_params", "options", "seed", "steps", "episodes", "log", "actions", "encoding", "engine"),
    *("path", "device", "network", "critic", "optimizer", "learner", "buffer", "table", "reward_unit"),
    "has_memory",
}
_NOT_FOR_HYPERPARAMETERS = {
    "seed",
    "steps",
    "episodes",
    "log",
    "notes",
    "layout",
    "actions",
    "device",
    "weights",
    "rng",
}


class _Budget(Settings):
    episodes: Whole | None = None
    steps: Whole | None = None


class Agent(HasHyperparameters, Summarised, KerasModelFace, ABC):
    """Subclass this for an algorithm that uses no Keras model, and `NetworkAgent` for one that does.

        class Bandit(vq.Agent):
            rate: float = 0.1  # a hyperparameter

            def setup(self):
                self.weights = np.zeros(len(self.actions))

            def outputs(self, observations, device=None):
                return np.tile(self.weights, (len(observations), 1))

            def act(self, observations, masks, states):
                return self.rng.integers(len(self.actions), size=len(observations)), states

            def learn(self, step):
                self.weights[step.action] += self.rate * (step.reward - self.weights[step.action])

    That gives it `fit`, `evaluate`, `save`, callbacks, configs and studies. Every public attribute that holds arrays,
    numbers, transitions, a NumPy generator or an object with `get_state` and `set_state` is saved with the agent.

    Args:
        env: An environment whose spaces to take now. Otherwise the first `fit` or `bind` gives them.
        seed: Seeds exploration and the episodes. None picks one, which `agent.seed` then gives.
        gamma: The discount factor.
        max_episode_steps: Where to cut an episode, in training and evaluation. The default is the environment's own
            time limit, or 10,000 steps if it has none.
        masks: Whether to obey the environment's action masks.
        environments: How many to train on at once, where `fit` is given a function that makes them.

    Attributes:
        steps, episodes: How many it has trained for, over all calls of `fit`.
        log: The history of all calls of `fit`, by column.
        actions: The action space. `len(agent.actions)` is the number of outputs that a model needs.
        rng: A seeded NumPy generator, for the algorithm's own randomness.
        device: The device to train on, from `compile`, or None.
    """

    seed: int = argument(default=None)
    gamma: Share = 0.99
    max_episode_steps: Count | None = None
    masks: bool = True
    # Left out of stored configs at its default, so that those from before it existed keep their identity.
    environments: Annotated[Environments, Field(exclude_if=lambda count: count == 1)] = 1

    # What an algorithm needs and can do. Configs are checked against these before any training.
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "multi-discrete", "continuous")
    takes_model: ClassVar[bool] = False
    takes_memory: ClassVar[bool] = False  # whether its model may be recurrent
    takes_loss: ClassVar[bool] = False
    takes_device: ClassVar[bool] = False  # whether `outputs` uses its `device`
    gives_q_values: ClassVar[bool] = False
    samples_actions: ClassVar[bool] = False  # whether its policy is to draw actions from `distribution`
    needs_gradients: ClassVar[bool] = True  # whether training differentiates the model
    # What `vq.tune` tries, by hyperparameter: a list, or {"low": ..., "high": ..., "log": ...}. A subclass's entries
    # are added to those of its bases, and None takes one away.
    search_space: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__(kind)
        taken = _NOT_FOR_HYPERPARAMETERS | (vars(Agent).keys() - Agent._own_options.keys())
        if clashes := sorted(taken & cls._own_options.keys()):
            raise ValueError(f"every agent has an attribute `{clashes[0]}`: give the hyperparameter another name")
        if "layers" in cls._own_options:  # only TensorBoard reads the agent's own `layers`
            cls.layers = Option("layers")  # type: ignore[assignment, method-assign]

    def __init__(self, env: Any = None, *, seed: int | None = None, **options: Any) -> None:
        self._options = self.Options(**options)
        self.seed = resolve_seed(seed)
        self.steps = self.episodes = 0
        self.log: dict[str, list[Any]] = {name: [] for name in ("return", "length", "loss", "steps", "finished")}
        self.notes: dict[str, Any] = {}  # anything that JSON can hold; it is saved with the agent
        self.layout: Any = None
        self.actions: Any = range(0)
        self._encoding: Any = None  # that of the observations which the agent holds
        self.device: Device | None = None
        self.stop_training = False
        self._lock = reentrant_lock()
        self._is_set_up = False
        self._encode: Any = None
        self._before_acting: Callable[[list[Episode]], None] | None = None
        self._loop: TrainingLoop | None = None
        self._progress, self._statistics = no_progress(), dict[str, np.ndarray]()
        self._base_attributes = {*vars(self), "weights"}
        self.rng = np.random.default_rng(derive_seed(self.seed, "exploration"))
        if env is not None:
            self.bind(env)

    # What an algorithm supplies.

    def setup(self) -> None:
        """Makes weights, buffers and other parts. It is called once, when `actions` and `encoding` are known."""

    @abstractmethod
    def outputs(self, observations: Any, device: "Device | None" = None) -> np.ndarray:
        """For encoded observations, an array (observations, len(actions)): Q-values, logits or a policy's means.

        Greedy play takes the allowed action with the largest output, or the outputs themselves as a continuous one.
        """

    @abstractmethod
    def act(self, observations: list[Any], masks: list[Mask], states: list[Any]) -> tuple[Any, Any]:
        """The policy in training, with its exploration.

        Args:
            observations: The encoded observation of each running episode.
            masks: For each, True where an action is allowed; or None if all are.
            states: For each, the state that this returned at its previous step; None at an episode's start.

        Returns:
            An action for each, and its next state. A policy without a state returns `states` as it is.
        """

    @abstractmethod
    def learn(self, step: Transition) -> float | None:
        """Takes in one step, which `self.steps` already counts. Returns the loss if it made an update."""

    def end_episode(self, episode: Episode) -> float | None:
        """Takes in a whole episode, after its last step. Returns the loss if it made an update.

        This also hears of an episode that the end of `fit` cuts off. Its `ending` is then None.
        """
        return None

    def make_encoding(self, layout: Layout) -> Encoding:
        """By default discrete entries of an observation become one-hot, and the others stay as they are."""
        return Encoding(layout, "onehot")

    def on_change(self) -> None:
        """Runs after `setup`, and again after `compile` or a change of options. It may raise to refuse that change."""

    def metrics(self) -> dict[str, float]:
        """Further columns for the history, such as ε, as they are at an episode's start."""
        return {}

    def policy(self, device: "Device | None" = None) -> Policy | None:
        """Override this if greedy play needs a state. It returns a function like `act` that does not explore."""
        return None

    @property
    def distribution(self) -> Distribution:
        """How actions follow from outputs."""
        return distribution_for(self.actions)

    def get_weights(self) -> list[np.ndarray]:
        """Copies of all that is trained. Unless this is overridden, that is the array `self.weights`."""
        return [np.array(self.weights)] if self._is_set_up else []

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Takes a list like the one from `get_weights`."""
        shapes = [weight.shape for weight in self.get_weights()]
        if [np.shape(weight) for weight in weights] != shapes:
            raise ValueError(f"expected a list of arrays of the shapes {shapes}")
        if shapes:
            self.weights: np.ndarray = np.array(weights[0], float)

    # What users call.

    @property
    def options(self) -> Any:
        """The hyperparameters. Change one with `agent.gamma = 0.9`, or several with `agent.options.replace(...)`."""
        return self._options

    @options.setter
    def options(self, options: Any) -> None:
        if not isinstance(options, self.Options):
            raise ValueError(f"expected agent.options.replace(...), got {options!r:.80}")
        with self._lock:
            earlier, self._options = self._options, options.replace()  # checked again, as pydantic's copies are not
            try:
                self._apply_changes()
            except ValueError:
                self._options = earlier
                raise

    @property
    def encoding(self) -> Any:
        """Turns a list of observations into the float32 features that `act`, `learn` and `outputs` are given."""
        return self._encoding

    @property
    def feature_count(self) -> int:
        """The width of an observation as `act` and `learn` are given it, and so of a row in a buffer."""
        return int(self._known_encoding().width)

    @property
    def has_memory(self) -> bool:
        """Whether its greedy action depends on the episode so far: its model is recurrent, or it has a `policy`."""
        return self.policy() is not None

    @property
    def engine(self) -> str:
        """What runs the model in training."""
        return "own"

    @property
    def path(self) -> str | None:
        """On the fused engine: "kernels" if they train the whole model, "operation" if TensorFlow calls them."""
        return None

    def compile(self, device: "Device | None" = None) -> None:
        """Chooses a device to train on. The algorithm finds it as `self.device`."""
        self._check_device(device)
        self.device = device and device.replace()  # its own stream of shots
        self._apply_changes()

    def bind(self, env: Any) -> None:
        """Takes the spaces of an environment, as the first `fit` would. Later ones must match them."""
        actions = self._actions_in(env)
        if not self._is_set_up:
            self._set_up(Layout.of_env(env), actions)
        self.actions = actions

    def fit(
        self,
        env: Any,
        episodes: int | None = None,
        steps: int | None = None,
        callbacks: "Sequence[keras.callbacks.Callback] | None" = None,
        verbose: int = 1,
    ) -> "keras.callbacks.History":
        """Trains for this many more episodes or steps, whichever ends first. A second call continues the first.

            history = agent.fit(env, steps=10_000, callbacks=[vq.GreedyEvaluation()])

        Args:
            env: An environment, a function that makes one, a list of environments, or a vector environment.
            callbacks: Keras callbacks. To them an episode is an epoch, a step is a batch, and the agent is the model.
            verbose: 0 hides the progress bar.

        Returns:
            A Keras History with an entry for each episode of this call: return, length, loss (NaN if there was no
            update), the algorithm's `metrics`, steps (in total) and finished (0 if training stopped in its middle).
        """
        from tfq_vqdqn.rl.callbacks.callback_list import CallbackList

        budget = _Budget(episodes=episodes, steps=steps)
        if episodes is None and steps is None:
            raise ValueError("say how long to train: fit(env, episodes=...) or fit(env, steps=...)")
        if self._loop:
            raise ValueError("this agent is already in a call of fit")
        last_episode = math.inf if budget.episodes is None else self.episodes + budget.episodes
        last_step = math.inf if budget.steps is None else self.steps + budget.steps
        with ExitStack() as stack:
            envs = _training_envs(env, self.options.environments, stack)
            for one in envs:
                self.bind(one)
            self._prepare_training()
            self.stop_training = False
            self._loop = loop = TrainingLoop(self, env, envs, self._progress)
            stack.callback(self._close_loop, loop)
            listeners = CallbackList(self, callbacks or [], budget.episodes, budget.steps, verbose)
            with self._on_device(lambda: self._training_estimate(budget), self.device), listeners:
                loop.run(last_episode, last_step, listeners)
                self._finish_training()
        return listeners.history

    def evaluate(
        self,
        env: gym.Env | Callable[[], gym.Env],
        episodes: int = 10,
        device: "Device | None" = None,
        seed: int | None = None,
        max_steps: int | None = None,
        table: bool = False,
        steps: int = 0,
        sample: bool = False,
    ) -> Evaluation:
        """Plays without exploring or learning, and without changing how training goes on.

            print(agent.evaluate(env, episodes=100, device=vq.Device("valencia")).mean_return)

        Args:
            env: An environment, or a function that makes one. With a function and a device, episodes are played
                side by side, so that one job carries a step of each.
            device: Where to run the circuits. The default is no noise, also after training under a device.
            seed: Seeds the episodes. By default they follow from the agent's seed, and differ from those of training.
            max_steps: Where to cut an episode, in place of `max_episode_steps`. The result counts those that were cut.
            table: On a small discrete task, read every state once, in one job, and play all episodes on those values.
            steps: Play further whole episodes until they add up to this many steps, unless they all come out the same.
            sample: Draw actions from the policy's distribution, in place of taking the most likely one.

        Returns:
            An `Evaluation`, with the returns in the task's own units.
        """
        return evaluate(self, env, episodes, device, seed, max_steps, table, steps, sample=sample)

    def choose(self, observation: Any, mask: Any = None, state: dict[str, Any] | None = None) -> Any:
        """The greedy action for one observation, ready for `env.step`.

            (observation, _), state = env.reset(), {}
            observation, reward, *_ = env.step(agent.choose(observation, state=state))

        Args:
            mask: True for each allowed action. By default, the "action_mask" entry of a Dict observation.
            state: For an agent with memory: a dict, empty at the episode's start, in which this keeps the memory.
        """
        if self.has_memory and not isinstance(state, dict):
            raise ValueError("this agent has memory: pass state=, a dict that is new and empty for each episode")
        if mask is None and self.options.masks and isinstance(observation, Mapping):
            mask = observation.get(KEY)
        self._known_encoding()
        if (allowed := as_mask(mask, len(self.actions))) is not None:
            check_allows_any(self.actions, allowed)
        if state is None or not self.has_memory:
            return self.actions[self.distribution.mode(self.predict([observation])[0], allowed)]
        with self._lock:
            player = player_for(self, None, False, None)
            (action,), (state["memory"],) = player.act([observation], [allowed], [state.get("memory")])
        return self.actions[action]

    def predict(self, observations: Any, device: "Device | None" = None) -> np.ndarray:
        """The model's outputs for a list of observations, without noise unless a device is given.

        A recurrent model takes them as the steps of one episode, from its start.

        Returns:
            An array (observations, outputs) of Q-values, logits or means. Column 0 belongs to the first action.
        """
        self._check_device(device)
        with self._lock:
            features = self._known_encoding()(observations)
            with self._on_device(lambda: self.cost_of_reading(len(features)), device):
                reader = self._memory_reader(device)
                return reader.along_episode(features) if reader else np.asarray(self.outputs(features, device))

    def count_params(self) -> int:
        return sum(weight.size for weight in self.get_weights())

    def save(self, filepath: str | Path, overwrite: bool = True, options: None = None) -> None:
        """Writes one file, from which `vq.load` continues exactly where this agent is. `options` is for Keras."""
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists")
        with self._lock:
            archive.write(Path(filepath), self.get_state())

    def load_weights(self, filepath: str | Path) -> None:
        """Takes from a saved agent only its weights, and the statistics and scales that they were trained on."""
        self._take_weights(archive.read(Path(filepath)))

    def __dir__(self) -> list[str]:
        users_classes = [base for base in type(self).__mro__ if not base.__module__.startswith("tfq_vqdqn.")]
        shown = _FOR_USERS | {name for base in users_classes for name in vars(base)}
        return [name for name in super().__dir__() if name.startswith("__") or name in shown]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_encode": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=reentrant_lock())
        if self._encoding:
            self._use_encoding(self._encoding)

    # What runs, reports and callbacks use.

    @classmethod
    def check_spaces(cls, env: Any) -> Actions:
        """The environment's actions. Raises if this algorithm cannot work in its spaces."""
        actions = actions_of(env)
        if (kind := _ACTION_KINDS[type(actions).__name__]) not in cls.action_kinds:
            raise ValueError(
                f"the action space {spaces_of(env)[1]} is {kind}, and {cls.__name__} needs a "
                f"{' or '.join(cls.action_kinds)} one: use vq.PPO, or agent.kind=ppo in a config"
            )
        return actions

    @classmethod
    def weight_groups(cls, options: Any, actions: Actions) -> list[str]:
        """What `learning_rates` may name besides the model's own groups."""
        return []

    @property
    def statistics(self) -> Statistics:
        """Those of the training environments' normalising wrappers."""
        return self._loop.normalisers.read() if self._loop else self._statistics

    @statistics.setter
    def statistics(self, statistics: Statistics) -> None:
        if self._loop:
            self._loop.normalisers.write(statistics)
        self._statistics = statistics

    def step_limit(self, env: gym.Env) -> int:
        return int(self.options.max_episode_steps or step_limit(env))

    def all_rows(self) -> np.ndarray:
        """Every observation of a finite space that the agent can take, flattened."""
        return self._encoding.all_rows()

    def cost_of_reading(self, samples: int) -> Estimate:
        """What a backend would be sent for the outputs of this many observations."""
        return Estimate(1, samples if self.takes_device else 0)

    def cost_of_training(self, steps: int) -> Estimate:
        """What a backend would be sent for this many further steps. By default this counts only the acting."""
        return Estimate(max(1, steps), self.cost_of_reading(steps).circuits, "at least ")

    def hardware_cost(self, evaluation_steps: int) -> int:
        """The circuits that training and evaluation so far would have taken on hardware."""
        return self.cost_of_reading(self.steps + evaluation_steps).circuits

    def describe_policy(self) -> dict[str, Any] | None:
        """What turns the outputs into an action, for an export; None for Q-values."""
        return None if self.gives_q_values else {"actions": actions_config(self.actions)}

    def described(self) -> tuple[str, Rows]:
        text = f"{type(self).__name__}: {self.count_params():,} parameters, engine {self.engine}, seed {self.seed}"
        if not (recent := self.log["return"][-20:]):
            return f"{text}, not trained", []
        trained = f"{self.steps:,} steps in {self.episodes:,} episodes"
        return f"{text}, {trained}; the last {len(recent)} averaged {np.mean(recent):.4g}", []

    def get_state(self) -> dict[str, Any]:
        """All that `save` writes, as nested dicts and lists of numbers and arrays."""
        return {
            **attribute_states(self, self._base_attributes),
            "options": self.options.model_dump(mode="json"),
            "seed": self.seed,
            "steps": self.steps,
            "layout": self.layout and self.layout.get_config(),
            "encoding": self._encoding and self._encoding.get_config(),
            "actions": actions_config(self.actions),
            "is_set_up": self._is_set_up,
            "device": self.device and self.device.get_config(),
            "notes": self.notes,
            "log": {name: np.array(column) for name, column in self.log.items()},
            "statistics": self.statistics,
            "weights": self.get_weights(),
            "progress": self._loop.get_state() if self._loop else self._progress,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Takes what `get_state` gave, in a new agent of the same class and options."""
        if state["is_set_up"]:
            layout, stored = Layout(**state["layout"]), state["encoding"]
            self._set_up(layout, actions_from_config(state["actions"]), stored and Encoding.from_config(stored))
        self.steps, self.notes, self._progress = state["steps"], state["notes"], state["progress"]
        self.log = {name: column.tolist() for name, column in state["log"].items()}
        self.episodes = len(self.log["return"])
        if state["device"]:
            from tfq_vqdqn.quantum.devices.device import Device

            self.device = Device.from_config(state["device"])
        self._take_weights(state)
        restore_attributes(self, state)

    # What `NetworkAgent` extends.

    def _set_up(self, layout: Layout, actions: Actions, encoding: Encoding | None = None) -> None:
        self.layout, self.actions = self.layout or layout, actions
        self._use_encoding(encoding or self.make_encoding(layout))
        self.setup()
        self._after_setup()
        self._is_set_up = True
        self.on_change()
        self.log = {name: [] for name in ("return", "length", "loss", *self.metrics(), "steps", "finished")}

    def _after_setup(self) -> None:
        """Runs when the algorithm has made its parts."""

    def _use_encoding(self, encoding: Encoding) -> None:
        self._encoding, self._encode = encoding, cached(encoding, encoding.layout)

    def _known_encoding(self) -> Encoding:
        if self.encoding is None:
            raise ValueError("this agent's observations are not known yet: call agent.bind(env), or fit it")
        return self.encoding

    def _actions_in(self, env: Any) -> Actions:
        """The environment's actions. Raises if its spaces are not like those that the agent was built for."""
        actions, space = self.check_spaces(env), spaces_of(env)[0]
        layout, own = Layout.of(space), self.actions
        if self.layout and (layout.parts, layout.sizes) != (self.layout.parts, self.layout.sizes):
            raise ValueError(f"this agent was built for other observations than {space}")
        if own and len(actions) != len(own):
            raise ValueError(f"this agent has {len(own)} actions, but the environment has {len(actions)}")
        if self._is_set_up and (type(actions), getattr(actions, "sizes", 0)) != (type(own), getattr(own, "sizes", 0)):
            raise ValueError("this agent was built for another kind of action space")
        if isinstance(own, ContinuousActions) and isinstance(actions, ContinuousActions):
            # On the same bounds, outputs keep the meaning that they were trained with.
            return own if (own.low, own.high, own.dtype) == (actions.low, actions.high, actions.dtype) else actions
        return actions

    def _apply_changes(self) -> None:
        if self._is_set_up:
            self.on_change()

    def _take_weights(self, state: dict[str, Any]) -> None:
        self.set_weights(state["weights"])
        self.statistics = state["statistics"]
        if "reward_scale" in state["parts"] and "reward_scale" in vars(self):  # the unit of the model's outputs
            vars(self)["reward_scale"].set_state(state["parts"]["reward_scale"])

    def _check_device(self, device: "Device | None") -> None:
        if device is not None and not self.takes_device:
            raise ValueError(
                f"a device runs quantum circuits, and {type(self).__name__} has none (or lacks takes_device = True)"
            )

    def _predictor(self, device: "Device | None") -> tuple[Callable[[Any], np.ndarray], bool]:
        """`outputs` for the length of an evaluation, and whether equal observations always get equal ones."""
        return lambda features: self.outputs(features, device), not (device and device.shots)

    def _memory_reader(self, device: "Device | None") -> MemoryReader | None:
        """In the place of `_predictor`, if the model is recurrent."""
        return None

    def _in_training(self) -> Any:
        """What has the `act`, `learn` and `end_episode` that the training loop calls."""
        return self

    def _circuits(self) -> list[Any]:
        """Those of the model that acts, as far as they can be seen from here."""
        return [value.circuit for value in vars(self).values() if type(value).__name__ == "QuantumFunction"]

    def _noisy_outputs(self, features: np.ndarray, device: "Device", measured: Any) -> Callable[[], tuple[Any, Any]]:
        """A function that gives the outputs on a device without shot noise, and one shot's covariance of them.

        Either is None where it cannot be had. The weights are those of now, whenever the function is called.
        """
        outputs = self._predictor(device.replace(shots=None))[0](features) if device.simulated else None
        return lambda: (outputs, None)

    def _prepare_training(self) -> None:
        """Raises if the agent cannot train yet."""
        self._before_acting = self._seed_shots if self.device else None

    def _seed_shots(self, episodes: list[Episode]) -> None:
        """Shots follow from the step's number, so a saved agent needs no state of the device."""
        assert self.device
        self.device.reseed(derive_seed(self.seed, "shots", self.device.seed, self.steps))

    def _before_episodes(self) -> None:
        """Runs before new episodes start, and so after the callbacks that follow an episode's end."""

    def _finish_training(self) -> None:
        """Runs before the callbacks' `on_train_end`."""

    def _sync_weights(self) -> None:
        """Makes any Keras variables current."""

    def _close_loop(self, loop: TrainingLoop) -> None:
        self._progress, self._statistics, self._loop = loop.get_state(), loop.normalisers.read(), None
        self._sync_weights()

    def _training_estimate(self, budget: _Budget) -> Estimate:
        estimate = self.cost_of_training(min(count for count in (budget.episodes, budget.steps) if count is not None))
        return estimate._replace(bound="at least " if budget.episodes else estimate.bound or "about ")

    @staticmethod
    def _on_device(estimate: Callable[[], Estimate], device: "Device | None") -> AbstractContextManager[None]:
        return device.one_call(estimate) if device else nullcontext()


def _training_envs(env: Any, count: int, stack: ExitStack) -> list[Any]:
    """From what `fit` is given. `stack` closes those that are made here."""
    if callable(env):
        envs = [stack.enter_context(env()) for _ in range(count)]
    else:
        envs = list(env) if isinstance(env, list | tuple) else [env]
    if len({id(getattr(one, "unwrapped", one)) for one in envs}) < max(1, len(envs)):
        raise ValueError("training on several environments needs separate ones, not the same one again")
    if len(envs) > 1 and any(isinstance(one, gym.vector.VectorEnv) for one in envs):
        raise ValueError("give fit one vector environment, or several plain ones")
    return envs
