import gc
import subprocess
import sys
from concurrent.futures import Executor, Future
from contextlib import contextmanager

import cloudpickle
import forked
import gymnasium as gym
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.studies import pools
from tfq_vqdqn.models.engines import has_tfq

gc.set_threshold(100_000)  # by default, collections take a quarter of the time of an import
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

needs_tfq = pytest.mark.tfq
# These Pythons lose their place when two members of a zip are read in turn, as Keras's own loader does (gh-127847).
ZIP_SEEKS_WRONGLY = (3, 12) <= sys.version_info < (3, 12, 9) or (3, 13) <= sys.version_info < (3, 13, 2)
ENGINES = [pytest.param("tfq", marks=needs_tfq), "operation", "fused"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("tfq") and not has_tfq():
        pytest.skip("it is about TensorFlow Quantum, which is not installed")


def engines(*names):
    """Yields each engine in turn. "operation" is the fused engine with TensorFlow doing all but the circuit."""
    for name in names:
        with pytest.MonkeyPatch.context() as patch:
            if name == "operation":
                patch.setattr("tfq_vqdqn.models.training.learner.runs_flat", lambda optimizer: False)
            yield "fused" if name == "operation" else name


@pytest.fixture(params=["operation", pytest.param("tfq", marks=needs_tfq)])
def reference(request):
    """A way of training, for `engines`, in which Keras computes the loss, its gradient and the optimizer's step."""
    return request.param


@pytest.fixture
def lake():
    return gym.make("vqdqn/FrozenLake-v0")


@pytest.fixture(params=ENGINES)
def engine(request):
    yield from engines(request.param)


def make_agent(env, engine="fused", seed=0, model=None, optimizer=None, compiled=None, **options):
    network = vq.QNetwork.for_env(env, seed=seed, **{"layers": 2, "init_spread": 1.0, **(model or {})})
    agent = vq.DQN(network, seed=seed, **{"gamma": 0.9, "batch_size": 5, "memory": 80, **options})
    agent.compile(optimizer or vq.keras.optimizers.RMSprop(0.01), engine=engine, **(compiled or {}))
    return agent


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def state_of(agent):
    """All that is saved, but for the Keras model itself and the notes, which hold times."""
    return {name: value for name, value in agent.get_state().items() if name not in ("network", "notes")}


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def vqdqn(*arguments, cwd=None):
    words = ["vqdqn", *map(str, arguments)]
    return forked.run(f"import sys; sys.argv = {words!r}; from tfq_vqdqn.cli.__main__ import main; main()", cwd)


class Scripted(gym.Env):
    """Cycles through fixed observations and rewards, and ends each episode after `length` steps."""

    def __init__(self, space=None, observations=(0, 1), rewards=(1.0,), length=4, ending="terminated", actions=None):
        self.observation_space = gym.spaces.Discrete(2) if space is None else space
        self.action_space = gym.spaces.Discrete(2) if actions is None else actions
        self.observations, self.rewards, self.length, self.ending = observations, rewards, length, ending
        self.taken = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observations[0], {}

    def step(self, action):
        assert type(action) is int and self.action_space.contains(action)
        reward = self.rewards[len(self.taken) % len(self.rewards)]
        self.taken.append(action)
        self.time += 1
        over = self.time == self.length
        flags = over and self.ending != "truncated", over and self.ending != "terminated"
        return self.observations[self.time % len(self.observations)], reward, *flags, {}


class Peak(Scripted):
    """Pays most where `place` is 3, and fails where it is above 9."""

    def __init__(self, place=0.0, Kind="a"):
        super().__init__(rewards=(-abs(place - 3),), length=1)
        self.place = place

    def step(self, action):
        if self.place > 9:
            raise RuntimeError("too far")
        return super().step(action)


class Here(Executor):
    """In the pool's place: runs jobs at once, and is killed after `limit` of them."""

    def __init__(self):
        self.jobs, self.limit, self.size = [], None, 1

    def submit(self, function, job):
        if len(self.jobs) == self.limit:
            raise KeyboardInterrupt
        self.jobs.append((function, cloudpickle.loads(job.work)[0], job.seed))
        (future := Future()).set_result(function(job))
        return future


@pytest.fixture
def here(monkeypatch):
    return use_this_process(monkeypatch)


def use_this_process(monkeypatch):
    """For the jobs of studies and searches."""
    executor = Here()

    @contextmanager
    def workers(count):
        yield pools.Workers(lambda: executor, lambda: executor.size, ChildProcessError)

    monkeypatch.setattr(pools, "local_workers", workers)
    return executor
