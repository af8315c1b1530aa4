"""A search's ranked table and its figures."""

import warnings

import numpy as np
import optuna
import pandas as pd
from matplotlib.ticker import MaxNLocator
from optuna.trial import create_trial

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.experiments.studies.plan import table_cell
from tfq_vqdqn.experiments.tuning.scores import COUNTS
from tfq_vqdqn.experiments.tuning.search import Search
from tfq_vqdqn.reporting.pictures.style import line_style, literal, panels

_ORDER = ("finalist", "complete", "pruned", "failed")
_FEWEST_FOR_IMPORTANCE = 5


def ranked_table(search: Search) -> pd.DataFrame:
    """Trials with more seeds come first. The starting config has no values of its own."""
    rows = []
    for number, trial in enumerate(search.trials):
        values = {key: trial.point[key] for key in _varied(search) if key in trial.point}
        rows.append(
            {
                "trial": number,
                "status": trial.status,
                "seeds": len(trial.results),
                **{key: trial.mean(key) for key in ("score", "mean_return", *COUNTS, "seconds")},
                **{key: table_cell(value) for key, value in values.items()},
                "note": "the starting config" if trial is search.start else trial.reason,
            }
        )
    rows.sort(key=lambda row: (_ORDER.index(row["status"]), -row["score"]))
    table = pd.DataFrame(rows).replace(-np.inf, np.nan)
    table.insert(0, "rank", range(1, len(table) + 1))
    return table[[*table.columns.drop("note"), "note"]]


def progress_figure(table: pd.DataFrame) -> Figure:
    table = table.set_index("trial").sort_index()
    figure, (panel,) = panels(width=7.5, height=4)
    looks = {
        "pruned": {"marker": "x", "color": "0.6", "markersize": 5},
        "complete": {"marker": "o", "color": line_style(0)["color"], "markersize": 5},
        "finalist": {"marker": "*", "color": line_style(1)["color"], "markersize": 10},
    }
    for status, look in looks.items():
        if len(rows := table[table["status"] == status]):
            panel.plot(rows["mean_return"], linestyle="none", label=status, **look)
    best = table["mean_return"].where(table["status"] != "pruned").cummax().ffill()
    panel.step(best.index, best, where="post", color="black", linewidth=1, label="best so far")
    panel.set(xlabel="trial", ylabel="final return, on the tuning seeds")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def importance_figure(search: Search) -> Figure | None:
    """By PED-ANOVA on each trial's first seed, which is the one that all of them share."""
    study, keys = optuna.create_study(direction="maximize"), _varied(search)
    for trial in search.trials:
        if (proposal := trial.proposal) and np.isfinite(score := trial.mean(seeds=1)):
            study.add_trial(create_trial(value=score, params=proposal.params, distributions=proposal.distributions))
    if len(study.trials) < _FEWEST_FOR_IMPORTANCE or not keys:
        return None
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator, params=keys)
    figure, (panel,) = panels(width=7.5, height=1.2 + 0.28 * len(shares))
    panel.barh(range(len(shares)), list(shares.values()), 0.6, color=line_style(0)["color"])
    panel.set_yticks(range(len(shares)), list(map(literal, shares)), fontsize=9)
    panel.set(xlabel="importance for being in the best quarter of trials", ylim=(len(shares) - 0.5, -0.5))
    return figure


def _varied(search: Search) -> list[str]:
    return [key for key, dimension in search.space.items() if len(dimension.examples()) > 1]
