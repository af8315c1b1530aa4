"""Writes a study's report: CSV, figures, tables and one HTML page."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd
from jinja2 import Environment, PackageLoader

from tfq_vqdqn.common.figure import Figure
from tfq_vqdqn.common.files import write_text
from tfq_vqdqn.experiments.studies.results import Results, read_results
from tfq_vqdqn.reporting.reports import axes, figures, summaries
from tfq_vqdqn.reporting.reports.curves import SMOOTHED_EPISODES, CurveAxis, Curves, curves
from tfq_vqdqn.reporting.reports.latex import as_latex
from tfq_vqdqn.reporting.reports.names import short_keys, short_names
from tfq_vqdqn.reporting.reports.statistics import FEWEST_FOR_AN_INTERVAL
from tfq_vqdqn.reporting.reports.tables import as_csv, as_markdown, readable, setting_text

_SUMMARY_HEADINGS = {
    "rank": "rank",
    "variant": "variant",
    **summaries.PARAMETER_HEADINGS,
    "seeds": "seeds",
    "failed": "failed",
    "solved": "solved",
    "solve_rate": "solve rate",
    "return": "final return",
    "sampled_return": "sampled return",
    "tested_on": "tested on",
    "steps_to_solve": "steps to solve",
    "all_steps_to_solve": "with evaluation",
    "episodes_to_solve": "episodes to solve",
}
_EXACT_HEADINGS = {"variant": "variant", "q_error": "mean error", "optimal_share": "share of optimal actions"}
_COST_HEADINGS = {
    "variant": "variant",
    "engine": "engine",
    "evaluation_steps": "evaluation steps",
    "circuit_evaluations": "circuit evaluations",
    "fit_seconds": "seconds of fit",
}
_COMPARISON_HEADINGS = {
    "variant": "variant",
    "against": "against",
    "higher_return": "P(higher return)",
    "higher_sampled_return": "P(higher sampled return)",
    "solves_sooner": "P(solves sooner)",
}
_NOISE_HEADINGS = {
    "variant": "variant",
    "device": "device",
    "shots": "shots",
    "simulator": "simulator",
    "seeds": "seeds",
    "solved": "solved",
    "return": "final return",
    "noiseless_return": "without noise",
    "changed_share": "share of actions changed",
    "policy_shift": "policy shift",
    "two_qubit_gates": "two-qubit gates",
}
_NOTES = {
    "summary": "The final return is the interquartile mean, over finished seeds, of the returned agent's greedy play. "
    "Brackets are 95% intervals: exact for rates, and for returns a bootstrap, which needs "
    f"{FEWEST_FOR_AN_INTERVAL} seeds. A run is solved if its final test reaches the target; "
    "failed runs are unsolved. Steps and episodes to solve are medians over all seeds, with unsolved ones last. "
    '"With evaluation" counts the steps of greedy play too.',
    "axes": "The result against each numeric axis, with 95% intervals. Where the other settings would make more than "
    f"{axes.MOST_LINES} lines, they are pooled, and each variant is a dot.",
    "heat-maps": "The interquartile mean of the final return for each pair of axes, with any further axes pooled.",
    "q-values": "The returned agent's Q-values against the exact ones, over all states that can be reached. "
    "Medians over seeds.",
    "learning-curves": "Interquartile means over seeds, with 95% bootstrap intervals. "
    f"With fewer than {FEWEST_FOR_AN_INTERVAL} seeds, each is a thin line instead. "
    f"The training return is the mean of a run's last {SMOOTHED_EPISODES} episodes, exploration included, "
    "with episodes in the order in which they began. "
    "A run that has stopped keeps its last value, and a training curve ends where half of its runs have stopped. "
    f"Of more than {figures.MOST_COLOURED} variants, the best few are in colour, and the very best has its interval.",
    "steps-to-solve": "When each solved seed's greedy evaluation first reached the target. "
    "Unsolved and failed seeds stay in the count.",
    "comparisons": "The probability that a random seed of the variant beats a random seed of the other. "
    "Ties count half.",
    "noise": "Each returned agent, played again on each simulated device.",
    "cost": "Medians over seeds. Circuit evaluations are what the run would take on hardware, "
    "with parameter-shift gradients.",
    "failures": "Running the study again retries these.",
}


# What the summary's note adds if its table has the column.
_COLUMN_NOTES = {
    "in circuit": 'Of the parameters, "in circuit" are in quantum gates.',
    "critic": "A critic's parameters come on top of the policy's.",
    "sampled return": "The sampled return is that of a policy which draws its actions, as it does in training.",
}


class Section(NamedTuple):
    """`name` is the stem of its files. The table holds text."""

    name: str
    title: str
    note: str
    table: pd.DataFrame | None = None
    figure: Figure | None = None


class Page(type(Path())):  # type: ignore[misc]
    """The path of a report's page, which a notebook shows."""

    def _repr_html_(self) -> str | None:
        page = self.read_text(encoding="utf-8") if self.name == "index.html" else ""
        return page.partition("<body>")[2].rpartition("</body>")[0] or None


def report(
    folder: str | Path,
    x: Literal["steps", "episodes", "circuits"] = "steps",
    scale: Literal["log", "linear"] = "log",
    rank: bool = False,
) -> Path:
    """Writes the report of a study, or of one run, into its `report` folder.

        page = vq.report("depth", x="episodes", rank=True)

    Args:
        folder: The study's or the run's.
        x: What the learning curves are drawn against; "circuits" is circuit evaluations.
        scale: Of that axis.
        rank: Whether to list each task's variants from best to worst.

    Returns:
        The path of the HTML page. Its tables and figures lie beside it, as CSV, Markdown, LaTeX, PNG and PDF.

    Raises:
        ValueError: If the folder has no finished run, or a file in it is damaged.
    """
    return write_report(read_results(Path(folder)), CurveAxis(x=x, scale=scale), rank)[0]


def write_report(
    results: Results, axis: CurveAxis, rank: bool = False, leading: Sequence[Section] = ()
) -> tuple[Path, pd.DataFrame]:
    """The page, and the summary table."""
    out = results.folder / "report"
    if (results.runs["status"] == "missing").all():
        raise ValueError(f"{results.folder} has no finished run yet")
    if axis.x == "circuits" and not results.runs[axis.column].any():
        raise ValueError("x: no run here has evaluated a circuit; draw against steps or episodes")
    summary, learning = summaries.summary(results), curves(results, axis)
    tidy = {
        "runs": results.runs,
        "summary": summaries.ranked(summary, summaries.tasks(results)) if rank else summary,
        "curves": learning.over_seeds,
        "curves-runs": learning.by_seed,
        "comparisons": summaries.comparisons(results),
        "noise": summaries.noise(results),
        "noise-runs": results.devices,
    }
    sections = [*leading, *_sections(results, tidy, axis)]
    texts = {f"{name}.csv": as_csv(table) for name, table in tidy.items() if len(table)}
    images = {}
    for section in sections:
        if section.table is not None:
            texts |= {f"{section.name}.md": as_markdown(section.table), f"{section.name}.tex": as_latex(section.table)}
        if section.figure is not None:
            section.figure.write(out / f"{section.name}.png", out / f"{section.name}.pdf")
            images[section.name] = base64.b64encode((out / f"{section.name}.png").read_bytes()).decode()
    template = Environment(loader=PackageLoader(__package__), autoescape=True).get_template("report.html")
    counts = results.runs["status"].value_counts().to_dict()
    texts["index.html"] = template.render(title=results.title, counts=counts, sections=sections, images=images)
    for name, text in texts.items():
        write_text(out / name, text)
    # An earlier report may have had sections that no longer apply.
    written = {*texts, *(f"{name}.{suffix}" for name in images for suffix in ("png", "pdf"))}
    possible = {f"{stem}.{suffix}" for stem in [*_NOTES, *tidy] for suffix in ("csv", "md", "tex", "png", "pdf")}
    for name in possible - written:
        (out / name).unlink(missing_ok=True)
    return Page(out / "index.html"), tidy["summary"]


def _sections(results: Results, tidy: dict[str, pd.DataFrame], axis: CurveAxis) -> list[Section]:
    summary, noise, groups = tidy["summary"], tidy["noise"], summaries.tasks(results)
    best = list(summaries.ranked(summary.drop(columns="rank", errors="ignore"), groups)["variant"])
    labels = short_names(results.configs, results.axes)
    tasks = {
        title: figures.Task(
            [name for name in summary["variant"] if name in names], [name for name in best if name in names], labels
        )
        for title, names in list(groups.items())[: figures.MOST_PANELS]
    }
    sections = []

    def add(name: str, title: str, table: pd.DataFrame | None = None, figure: Figure | None = None) -> None:
        notes = [_NOTES[name]]
        if name == "summary" and table is not None:
            notes += [note for column, note in _COLUMN_NOTES.items() if column in table]
            if "tested on" not in table:
                notes.append(f"Every final test is on the {summary['tested_on'].iloc[0]}.")
        if figure and name in ("summary", "learning-curves", "steps-to-solve") and len(tasks) < len(groups):
            notes.append(f"The figure has the first {len(tasks)} of {len(groups)} tasks.")
        if table is not None or figure:
            sections.append(Section(name, title, " ".join(notes), table, figure))

    def by_axes(table: pd.DataFrame, headings: dict[str, str]) -> pd.DataFrame:
        """A column for each axis is far narrower than a name that spells them all out."""
        if results.axes.columns.empty:
            return readable(table, headings)
        table = table.assign(variant=table["variant"].map(results.groups).replace("", None))
        for key in results.axes:
            texts = table[key].map(setting_text)
            table[key] = texts.map(short_names(texts.unique()))
        first = {"rank": "rank", "variant": "variant"} | short_keys(results.axes, taken=headings.values())
        return readable(table, first | headings)

    finished = summary["return"].notna().any()
    scores = figures.final_scores(summary, results, tasks) if finished else None
    shown = summaries.without_repeated_counts(summary)
    if summary["tested_on"].nunique() == 1:
        shown = shown.drop(columns="tested_on")
    add("summary", "Summary", by_axes(shown, _SUMMARY_HEADINGS), scores)
    if finished:
        add("axes", "Against each axis", figure=axes.against_axes(results))
        add("heat-maps", "Pairs of axes", figure=axes.heat_maps(results))
    if len(tidy["curves"]):
        learning = Curves(tidy["curves"], tidy["curves-runs"])
        add("learning-curves", "Learning curves", figure=figures.learning_curves(learning, tasks, axis))
    if finished and summary["steps_to_solve"].notna().any():
        add("steps-to-solve", "Steps to solve", figure=figures.solved_over_steps(results, tasks, axis.scale))
    if summary["q_error"].count():
        add("q-values", "Error of the Q-values", by_axes(summary, _EXACT_HEADINGS))
    if len(noise):
        named = noise.assign(shots=noise["shots"].astype(object).replace(0, "exact"))
        figure = figures.return_under_noise(noise, best, labels)
        add("noise", "Noise and shots", by_axes(named, _NOISE_HEADINGS), figure)
    add("cost", "Cost", by_axes(summary, _COST_HEADINGS))
    if len(tidy["comparisons"]):
        add("comparisons", "One variant against another", readable(tidy["comparisons"], _COMPARISON_HEADINGS))
    failures = results.runs[results.runs["status"] == "failed"]
    if len(failures):
        add("failures", "Failed runs", failures[["variant", "seed", "error"]].astype(str))
    return sections
