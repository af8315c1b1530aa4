"""An agent's play as the environment itself renders it: in the terminal, or recorded as a GIF."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image
from rich.console import Console
from rich.live import Live
from rich.text import Text

from tfq_vqdqn.common.files import replacing
from tfq_vqdqn.experiments.configs.environments import EnvMaker
from tfq_vqdqn.rl.envs.watching import Watched
from tfq_vqdqn.rl.evaluation.result import Evaluation

MAX_FRAMES = 1000
_WIDEST_IN_TEXT = 100


def show(agent: Any, maker: EnvMaker, episodes: int, seed: int) -> Evaluation:
    """A terminal gets each frame in the last one's place, at the environment's pace. A pipe gets them all at once."""
    console = Console(highlight=False)
    modes = ["ansi", "rgb_array"] if console.is_terminal else ["ansi"]
    with _rendering(maker, modes) as env, Live(console=console, auto_refresh=False) as live:

        def look(action: Any, observation: Any) -> None:
            frame, due = env.render(), time.monotonic() + 1 / _pace(env)
            text = Text.from_ansi(frame) if isinstance(frame, str) else _as_blocks(np.asarray(frame), console)
            if console.is_terminal:
                live.update(text, refresh=True)
                time.sleep(max(0, due - time.monotonic()))
            else:
                console.print(text)

        played: Evaluation = agent.evaluate(Watched(env, look), episodes, seed=seed)
    return played


def record(agent: Any, maker: EnvMaker, episodes: int, seed: int, path: Path) -> Evaluation:
    """Keeps the first `MAX_FRAMES` frames."""
    frames: list[Image.Image] = []
    with _rendering(maker, ["rgb_array"]) as env:

        def look(action: Any, observation: Any) -> None:
            if len(frames) < MAX_FRAMES:
                frames.append(Image.fromarray(np.asarray(env.render())).quantize(method=Image.Quantize.FASTOCTREE))

        played: Evaluation = agent.evaluate(Watched(env, look), episodes, seed=seed)
        with replacing(path) as draft:  # viewers slow down a GIF whose frames are shorter than 20 ms
            frames[0].save(draft, append_images=frames[1:], duration=max(20, 1000 / _pace(env)), loop=0, optimize=False)
    return played


def _rendering(maker: EnvMaker, wanted: list[str]) -> gym.Env:
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # pygame needs neither a screen nor a speaker for this
        os.environ.setdefault(name, "dummy")
    with maker() as plain:
        modes = plain.metadata.get("render_modes", [])
    if not (mode := next((mode for mode in wanted if mode in modes), None)):
        other = "--record FILE.gif" if "rgb_array" in modes else "a terminal, without --record"
        hint = (
            f"use {other}" if {"ansi", "rgb_array"} & {*modes} else "give it a render method and a render_mode option"
        )
        raise ValueError(f"{maker.config.id} has no {' or '.join(wanted)} among its metadata's render_modes: {hint}")
    return replace(maker, config=maker.config.replace(options={**maker.config.options, "render_mode": mode}))()


def _pace(env: gym.Env) -> float:
    return float(env.metadata.get("render_fps") or 4)


def _as_blocks(frame: np.ndarray, console: Console) -> Text:
    """Two pixels in each character."""
    image = Image.fromarray(frame)
    image.thumbnail((min(console.width, _WIDEST_IN_TEXT), 2 * (console.height - 2)))
    pixels, text = np.asarray(image), Text()
    for upper, lower in zip(pixels[0::2], pixels[1::2], strict=False):
        for top, bottom in zip(upper, lower, strict=True):
            text.append("▀", f"#{top.tobytes().hex()} on #{bottom.tobytes().hex()}")
        text.append("\n")
    return text
