"""Turns an agent file of format 2 into the state of format 3. Format 1 is format 2 without its later entries."""

from typing import Any

import numpy as np

from tfq_vqdqn.rl.collector import Transition

type Arrays = dict[str, np.ndarray]


def from_format_2(header: dict[str, Any], arrays: Arrays, network: Any) -> dict[str, Any]:
    log, is_policy = _named(arrays, "log"), "gathering" in header
    state = {
        **{key: header[key] for key in ("options", "seed", "steps", "layout", "actions", "notes")},
        "encoding": header.get("encoding"),
        # A policy was set up once it had met an environment, and its network then became an ActorCritic.
        "is_set_up": network["class_name"] == "ActorCritic" if is_policy else header["layout"] is not None,
        "network": network,
        "device": None,
        "log": log,
        "statistics": _named(arrays, "statistics"),
        "weights": _listed(arrays, "weights"),
        "training": header.get("training"),
        "optimizer": _listed(arrays, "optimizer"),
        "target": _listed(arrays, "target"),
        "calibration": arrays.get("survey"),
        "circuits_run": 0,
        "attributes": {},
        "parts": {},
        "progress": {"started": len(log["return"]), "running": [], "ended": [], "loss_sum": 0.0, "updates": 0},
    }
    if state["is_set_up"]:
        (_add_policy if is_policy else _add_value_agent)(state, header, arrays)
    return state


def _add_value_agent(state: dict[str, Any], header: dict[str, Any], arrays: Arrays) -> None:
    kind, parts = header["options"]["kind"], state["parts"]
    parts["explorer"] = {"random": header["random"]}
    if kind == "dqn":
        parts["buffer"] = _named(arrays, "memory")
        if unit := _named(arrays, "reward-unit"):
            parts["reward_scale"] = unit
    elif kind == "monte-carlo":
        state["attributes"]["weight_sums"] = arrays["weight_sums"]
    if not (paused := header.get("episode")):
        return

    taken, so_far = arrays["episode/taken"].tolist(), _named(arrays, "episode-learner")
    progress = state["progress"]
    episode = _episode(0, progress["started"], taken, paused["total"])
    episode["state"] = paused["explores"], paused.get("repeats", 0), taken[-1], paused["first_epsilon"]
    episode["logs"] = {"epsilon": paused["first_epsilon"]}
    progress |= {"running": [episode], "started": progress["started"] + 1}
    progress |= {"loss_sum": paused["losses"], "updates": paused["updates"]}
    if kind == "dqn":
        steps = zip(so_far["states"], so_far["actions"].tolist(), so_far["rewards"].tolist(), strict=True)
        waiting = [Transition(*step, None, mask=so_far.get(f"mask-{age}")) for age, step in enumerate(steps)]
        parts["returns"] = {"waiting": {0: waiting}}
    elif kind == "sarsa":
        observation, action, reward = so_far["waiting"].tolist()
        state["attributes"]["previous_steps"] = {0: Transition(int(observation), int(action), reward, None)}
    elif kind == "monte-carlo":
        rows = zip(so_far["steps"].tolist(), so_far["masks"], strict=True)
        trajectory = [(int(s), int(a), reward, probability, mask) for (s, a, reward, probability), mask in rows]
        state["attributes"]["trajectories"] = {0: trajectory}


def _add_policy(state: dict[str, Any], header: dict[str, Any], arrays: Arrays) -> None:
    own = header["gathering"]
    running = [
        _episode(env, one["number"], one["choices"], one["total"])
        for env, one in enumerate(own["episodes"] or [])
        if one
    ]
    ended = [
        _episode(0, 0, [0] * length, total) | {"logs": {"steps": steps}, "ending": "environment" if finished else None}
        for total, length, steps, finished in own["unlogged"]
    ]
    state["progress"] = {"started": own["started"], "running": running, "ended": ended}
    state["progress"] |= {"loss_sum": sum(own["losses"]), "updates": len(own["losses"])}
    state["parts"] = {"rng": header["random"], "return_scale": {"moments": arrays["return_moments"]}}
    if old := _named(arrays, "rollout"):
        times, envs = np.nonzero(old["real"])
        columns = {
            "observations": old["features"],
            "actions": old["choices"],
            "rewards": old["rewards"],
            "next_observations": old["next_features"],
            "terminated": old["terminated"],
            "done": old["ended"],
            "masks": old["penalties"] == 0,
            "outputs": old["outputs"],
        }
        steps = {name: column[times, envs] for name, column in columns.items()}
        log_std = old["log_std"][times] if "low" in header["actions"] else np.zeros(len(times))
        state["parts"]["buffer"] = steps | {"log_std": log_std, "envs": envs}


def _episode(env: int, number: int, actions: list[Any], total: float) -> dict[str, Any]:
    """Only the sum of its rewards was stored."""
    rewards = [total, *[0.0] * (len(actions) - 1)] if actions else []
    return {"env": env, "number": number, "actions": actions, "rewards": rewards}


def _named(arrays: Arrays, group: str) -> Arrays:
    names = [name for name in arrays if name.startswith(f"{group}/")]
    return {name.removeprefix(f"{group}/"): arrays.pop(name) for name in names}


def _listed(arrays: Arrays, group: str) -> list[np.ndarray]:
    named = _named(arrays, group)
    return [named[str(index)] for index in range(len(named))]
