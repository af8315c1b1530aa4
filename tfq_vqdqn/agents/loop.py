"""The episode loop of every agent and engine."""

import math
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tfq_vqdqn.agents.resets import episode_starter
from tfq_vqdqn.seeding import derive_seed

if TYPE_CHECKING:
    from tfq_vqdqn.agents.agent import Agent
    from tfq_vqdqn.agents.callback_list import CallbackList

LOG_COLUMNS = ("return", "length", "loss", "epsilon", "steps", "finished")


def run_episodes(
    agent: "Agent", env: gym.Env, episodes: int | None, steps: int | None, listeners: "CallbackList"
) -> None:
    last_episode = math.inf if episodes is None else agent.episodes + episodes
    last_step = math.inf if steps is None else agent.steps + steps
    start, limit = episode_starter(env, derive_seed(agent.seed, "episodes")), agent.step_limit(env)
    encode, act, learn, schedule = agent.encoder(), agent.act, agent.learn, agent.options.exploration.__call__
    chance, actions, env_step = agent.random.random, agent.actions, env.step
    decays_each_step = agent.options.exploration.per == "step"
    before_step, after_step = listeners.before_step, listeners.after_step

    episode = agent.episodes
    while episode < last_episode and agent.steps < last_step and not agent.stop_training:
        listeners.begin_episode(episode)
        agent.begin_episode()
        state = encode(start(episode))
        total = losses = 0.0
        length = updates = 0
        epsilon = first_epsilon = schedule(agent.steps, episode)
        explores, ended = chance() < epsilon, False
        while not ended:
            if before_step:
                before_step(length, {})
            action = int(chance() * len(actions)) if explores else act(state)
            observation, raw_reward, terminated, truncated, _ = env_step(actions[action])
            reward, after = checked_reward(raw_reward), encode(observation)
            agent.steps += 1
            length += 1
            total += reward
            finished = terminated or truncated or length >= limit
            ended = finished or agent.steps >= last_step or agent.stop_training
            if decays_each_step:
                epsilon = schedule(agent.steps, episode)
            explores = chance() < epsilon
            loss = learn(state, action, reward, after, terminated, ended, not (explores or ended))
            if loss is not None:
                losses += loss
                updates += 1
            if after_step:
                after_step(length - 1, {"reward": reward} if loss is None else {"reward": reward, "loss": loss})
                if agent.stop_training:
                    break
            state = after

        row = (total, length, losses / updates if updates else math.nan, first_epsilon, agent.steps, int(finished))
        logs = dict(zip(LOG_COLUMNS, row, strict=True))
        for name, value in logs.items():
            agent.log[name].append(value)
        listeners.end_episode(episode, logs)
        episode += 1


def checked_reward(reward: Any) -> float:
    value = float(reward)
    if not -3e38 < value < 3e38:
        raise ValueError(f"the environment gave a reward of {value}; rewards must be finite, not NaN")
    return value
