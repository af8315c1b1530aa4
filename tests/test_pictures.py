"""Circuit drawings, a study's figures, and playback."""

import re

import cirq
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import sympy
from conftest import Peak, Scripted, make_agent
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from typer.testing import CliRunner

import tfq_vqdqn as vq
from tfq_vqdqn.cli.__main__ import app
from tfq_vqdqn.experiments.configs.environments import env_maker
from tfq_vqdqn.experiments.configs.schema import EnvConfig
from tfq_vqdqn.experiments.studies.results import read_results
from tfq_vqdqn.experiments.studies.worker import run_job
from tfq_vqdqn.quantum.circuits.repeats import find_repeats
from tfq_vqdqn.reporting.pictures import playback
from tfq_vqdqn.reporting.pictures.episodes import training_returns
from tfq_vqdqn.reporting.pictures.run import learning_curve
from tfq_vqdqn.reporting.reports import axes, figures
from tfq_vqdqn.reporting.reports.curves import CurveAxis, curves
from tfq_vqdqn.reporting.reports.latex import as_latex
from tfq_vqdqn.reporting.reports.names import short_names
from tfq_vqdqn.reporting.reports.statistics import bootstrapped_iqm, interquartile_mean

Q = cirq.LineQubit.range(4)


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_a_drawing_has_one_layer_its_count_and_the_readouts(lake, tmp_path):
    shown = texts(vq.QNetwork.for_env(lake, layers=170).draw(tmp_path / "circuit.pdf"))
    assert sum("theta" in text for text in shown) == 12 and any(r"\times\,170" in text for text in shown)
    assert {r"$R_x(\pi b_{0})$", r"$R_z(\theta^{(l)}_{11})$", r"$Q_{3} = \langle Z_{3} \rangle + c_{3}$"} <= set(shown)
    assert b"/Type3" not in (pdf := (tmp_path / "circuit.pdf").read_bytes()) and b"/CIDFontType2" in pdf


def test_a_wide_layer_stays_in_one_row():
    env = Scripted(gym.spaces.Box(-1, 1, (10,)))
    figure = vq.QNetwork.for_env(env, qubits=10, entanglement="full", layers=3).draw()
    assert figure.get_figwidth() > 12 and not any("cdots" in text for text in texts(figure))


def test_shared_weights_keep_their_names_and_odd_ones_stay_text():
    shared, odd, circuit = sympy.Symbol("alpha"), sympy.Symbol("a$\\{b"), cirq.Circuit()
    for layer in range(3):
        circuit += [cirq.rx(shared)(Q[0]), cirq.ZZ(Q[0], Q[1]) ** sympy.Symbol(f"beta_{layer}")]
    shown = texts(vq.CircuitLayer(circuit + cirq.ry(odd)(Q[1]), ["Z1"]).draw())
    assert {r"$R_x(\alpha)$", r"$\mathrm{ZZ}^{{\beta}^{(l)}}$"} <= set(shown)


def test_a_drawing_writes_pi_and_one_theta():
    first, second = sympy.Symbol("theta[12]"), sympy.Symbol("θ_3")
    gates = [cirq.rx(np.pi * first), cirq.ry(second + np.pi / 2), cirq.rz(2 * np.pi / 3), cirq.rx(0.3)]
    shown = texts(vq.CircuitLayer(cirq.Circuit(gate(Q[0]) for gate in gates), ["Z0"]).draw())
    wanted = r"R_x(\pi \theta_{12})", r"R_y(\theta_{3} + \pi / 2)", r"R_z(2 \pi / 3)", "R_x(0.3)"
    assert {f"${text}$" for text in wanted} <= set(shown)


GATES = st.lists(st.tuples(st.sampled_from([cirq.H, cirq.T, cirq.CNOT]), st.permutations(Q)), max_size=6)


@settings(max_examples=60)
@given(GATES, GATES, GATES, st.integers(1, 4))
def test_the_layers_that_are_found_make_the_same_circuit(before, layer, after, count):
    circuit = cirq.Circuit(gate(*qubits[: gate.num_qubits()]) for gate, qubits in before + layer * count + after)
    gates = list(circuit.all_operations())
    found = find_repeats(gates, gates)
    rebuilt = cirq.Circuit(found.before, found.layers[:1] * len(found.layers), found.after)
    np.testing.assert_allclose(rebuilt.unitary(Q, Q), circuit.unitary(Q, Q), atol=1e-9)
    if layer and not before and not after and count > 1:
        assert len(found.layers) >= count


@pytest.fixture
def grid(here, tmp_path):
    source = {"env": Peak, "agent.kind": "q-learning", "train.steps": 4, "test": {"episodes": 1, "target": -1}}
    settings = {"agent.gamma": [0.1, 0.5, 0.9], "env.options.place": [1, 2, 4, 8], "engine": ["fused"]}
    done = vq.study(source | {"axes": settings}, tmp_path, seeds=1, verbose=0)
    assert sum(function is run_job for function, _, _ in here.jobs) == 12
    return done


def test_axes_are_columns_plots_and_a_heat_map(grid):
    assert list(grid.results.columns[:4]) == ["variant", "agent.gamma", "env.options.place", "axes.engine"]
    assert (grid.results["mean_return"] == -abs(grid.results["env.options.place"] - 3)).all()
    results = read_results(grid.folder)
    assert axes.heat_maps(results).axes[0].images[0].get_array().tolist() == [[-2, -1, -1, -5]] * 3
    panel = axes.against_axes(results).axes[2]
    assert panel.get_xscale() == "log" and panel.lines[0].get_xydata().tolist() == [[1, -2], [2, -1], [4, -1], [8, -5]]


def test_many_variants_are_ranked_and_leave_room_for_the_curves(here, tmp_path):
    source = {"preset": "radio-2", "agent.kind": "q-learning", "train.episodes": 3, "test.episodes": 1}
    vq.study(source | {"axes": {"agent.learning_rate": list(np.linspace(0.02, 1, 45))}}, tmp_path, seeds=1, verbose=0)
    out = vq.report(tmp_path, x="episodes", scale="linear", rank=True).parent
    summary = pd.read_csv(out / "summary.csv")
    assert list(summary["rank"]) == list(range(1, 46)) and summary["return"].is_monotonic_decreasing
    assert set(pd.read_csv(out / "curves.csv")["episodes"]) == {1, 2, 3} and len(here.jobs) == 45
    assert Image.open(out / "learning-curves.png").size == (1320, 432)
    assert re.match(r"\\begin{longtable}.*rank & .*learning.*rate.* &", (out / "summary.tex").read_text(), re.DOTALL)
    assert not any(b"/Type3" in path.read_bytes() for path in out.glob("*.pdf"))
    with pytest.raises(ValueError, match="no run here has evaluated a circuit"):
        vq.report(tmp_path, x="circuits")


def test_curves_against_circuit_evaluations_end_at_the_runs_total(tmp_path):
    result = vq.train("radio-2", engine="fused", episodes=5, out=tmp_path, verbose=0).result
    table = pd.read_csv(vq.report(tmp_path, x="circuits").parent / "curves.csv")
    assert table["circuit_evaluations"].max() == result["circuit_evaluations"]


def side_by_side(environments, ticks, seed):
    """The log of a policy that never learns: a fifth of its episodes succeed early, and the rest time out."""
    rng, rows = np.random.default_rng(seed), []
    for place in range(environments):
        tick = 0
        while tick < ticks:
            length = int(rng.integers(5, 20)) if rng.random() < 0.2 else 100
            played, tick = min(length, ticks - tick), tick + length
            steps = (tick - 1) * environments + place + 1 if tick <= ticks else ticks * environments
            rows.append({"return": float(length < 100), "length": played, "steps": steps, "finished": tick <= ticks})
    return pd.DataFrame(rows).sort_values("steps", ignore_index=True)


@pytest.mark.parametrize("logs_unfinished", [True, False])
def test_with_several_environments_a_flat_curve_is_flat_at_both_ends(logs_unfinished):
    logs = [side_by_side(16, 350, seed) for seed in range(30)]
    logs = [log if logs_unfinished else log[log["finished"]] for log in logs]
    assert np.mean([log["return"][:3] for log in logs]) > 0.7
    returns = [training_returns(log, 16)["return"] for log in logs]
    assert np.mean([own[:3] for own in returns]) == pytest.approx(0.2, abs=0.1)
    assert np.mean([own[-3:] for own in returns]) == pytest.approx(0.2, abs=0.1)


def test_a_runs_picture_has_episodes_in_the_order_in_which_they_began():
    # One environment plays an episode of 5 steps while the other plays episodes of 2.
    lengths, steps = [2, 2, 5, 2, 2, 5, 2], [4, 8, 9, 12, 16, 19, 20]
    log = {"return": lengths, "length": lengths, "steps": steps, "finished": [1] * 7}
    assert list(learning_curve(log, None, environments=2).axes[0].lines[0].get_ydata()) == [5, 2, 2, 2, 5]


@pytest.mark.parametrize(("early", "scale"), [(-9000, "symlog"), (-200, "linear")])
def test_early_outliers_stay_in_view_and_do_not_flatten_the_rest(early, scale):
    returns = [*[early] * 15, *np.linspace(-100, -13, 85)]
    log = {"return": returns, "length": [1] * 100, "steps": range(1, 101), "finished": [1] * 100}
    panel = learning_curve(log, target=-13).axes[0]
    to_share_of_axis = panel.transData + panel.transAxes.inverted()
    outlier, worst, best = (to_share_of_axis.transform((1, value))[1] for value in (early, -100, -13))
    assert panel.get_yscale() == scale and outlier > 0 and best - worst > 0.3


def test_a_readout_is_level_with_its_qubit():
    circuit = cirq.Circuit(cirq.ry(sympy.Symbol("a")).on_each(Q))
    heights = {
        text.get_text(): text.get_position()[1] for text in vq.CircuitLayer(circuit, ["Z0", "Z1"]).draw().axes[0].texts
    }
    assert heights[r"$\langle Z_{1} \rangle$"] == heights[r"$q_{1}\;|0\rangle$"]


def test_few_seeds_are_each_drawn(here, tmp_path):
    vq.study({"preset": "radio-2", "agent.kind": "sarsa", "train.episodes": 3}, tmp_path, seeds=3, verbose=0)
    results, task = read_results(tmp_path), figures.Task(["study"], ["study"], {"study": "study"})
    axis = CurveAxis(x="episodes")
    _, *seeds = figures.learning_curves(curves(results, axis), {"": task}, axis).axes[0].lines
    logs = [pd.read_csv(tmp_path / run / "episodes.csv") for run in results.runs["folder"]]
    assert [line.get_ydata()[-1] for line in seeds] == pytest.approx([log["return"].mean() for log in logs])


def test_names_are_shortened_as_far_as_they_stay_distinct():
    names = ["__main__:Hallway, size=3", "a:Maze", "b:Maze", "radio: tuned, agent.learning_rate=0.1, model.kind=x"]
    short = short_names(names, ["agent.learning_rate", "model.kind", "agent.kind"])
    assert list(short.values()) == [
        "Hallway, size=3",
        "a:Maze",
        "b:Maze",
        "radio: tuned, learning rate=0.1, model.kind=x",
    ]


@pytest.mark.parametrize(("shots", "panels", "side"), [([64], 1, 0), ([64, 0], 2, 1)])
def test_the_noise_figure_has_each_noiseless_return_and_no_panel_of_one_dot(shots, panels, side):
    rows = [{"variant": name, "shots": count, "noiseless_return": len(name)} for name in ("a", "bb") for count in shots]
    table = pd.DataFrame(rows).assign(device="lima", return_low=np.nan, return_high=np.nan, **{"return": 0.5})
    figure = figures.return_under_noise(table, ["a", "bb"], {"a": "a", "bb": "bb"})
    dashed = [line.get_data()[side][0] for panel in figure.axes for line in panel.lines if line.get_linestyle() == "--"]
    assert len(figure.axes) == panels and dashed == [1, 2]


def test_a_wide_latex_table_is_split_and_each_part_names_its_rows():
    table = pd.DataFrame({"variant": ["one", "two"], **{f"c{k}": [f"{k} [1,000, 2,000]"] * 2 for k in range(9)}})
    parts = as_latex(table).split(r"\medskip")
    assert len(parts) >= 3 and all("one &" in part and "two &" in part for part in parts)
    assert re.findall(r"c\d", "".join(parts)) == list(table.columns[1:])


def test_the_bootstrap_agrees_with_scipys():
    values = np.random.default_rng(0).exponential(size=(400, 3))
    theirs = stats.bootstrap([values], interquartile_mean, n_resamples=4000, method="percentile", rng=0)
    np.testing.assert_allclose(bootstrapped_iqm(values)[1:], theirs.confidence_interval, rtol=0.02)


def test_latex_has_greek_letters_and_minus_signs():
    table = pd.DataFrame({"name": ["γ=1, ε-greedy-2"], "return": ["-1 [-2, 1e-05]"]})
    assert r"$\gamma$=1, $\epsilon$-greedy-2 & $-$1 {[}$-$2, 1e-05{]}" in as_latex(table)


def test_play_prints_the_environments_own_frames(tmp_path):
    vq.train("frozen-lake", 0, "fused", out=tmp_path, verbose=0)
    printed = CliRunner().invoke(app, ["play", str(tmp_path)]).stdout
    assert printed.count("HFFG") == 7 and printed.endswith("Mean return 0.95 over 1 episode\n")


def test_a_recording_has_a_frame_for_each_step(tmp_path):
    agent = make_agent(gym.make("CartPole-v1"))
    played = playback.record(agent, env_maker(EnvConfig(id="CartPole-v1")), 2, 0, tmp_path / "play.gif")
    with Image.open(tmp_path / "play.gif") as film:
        assert film.size == (600, 400) and sum(played.lengths) / 2 < film.n_frames <= sum(played.lengths) + 2
    with pytest.raises(ValueError, match="give it a render method"):
        playback.show(agent, env_maker(EnvConfig(id=Scripted)), 1, 0)
