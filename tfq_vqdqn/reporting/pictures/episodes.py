"""A run's training episodes, in an order that makes an honest curve."""

import pandas as pd


def training_returns(log: pd.DataFrame, environments: int) -> pd.DataFrame:
    """The `return` of each finished episode in the order in which they began, and the `steps` played by its end.

    A log lists episodes as they end. With several environments the short ones end first, so a curve in that order
    starts with them alone, and ends without the long ones that were still going on. Here they come as if one
    environment had played them all, up to the point from which long ones may be missing.
    """
    if environments == 1:
        return log.loc[log["finished"] == 1, ["return", "steps"]]
    # Shuffled, so that episodes which began together do not stay sorted by length.
    episodes = log.assign(began=log["steps"] - environments * log["length"]).sample(frac=1, random_state=0)
    episodes = episodes.sort_values("began", kind="stable")
    # Of the episodes that began after this step, only those shorter than the longest recent one have had time to end.
    whole_until = log["steps"].max() - environments * log["length"].tail(4 * environments).max()
    episodes["steps"] = episodes["length"].cumsum()
    episodes.index = log.index
    finished = episodes[episodes["finished"] == 1]
    whole = finished[finished["began"] <= whole_until]
    return (whole if len(whole) else finished)[["return", "steps"]]


def running_mean(returns: pd.Series, window: int, environments: int) -> pd.Series:
    """Of the last `window` episodes. It starts once it has an episode of each environment, or a full window."""
    return returns.rolling(window, min_periods=min(window, environments, len(returns))).mean()
