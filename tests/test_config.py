import tomllib
from pathlib import Path

import pytest
import tomli_w
from conftest import needs_tfq

from tfq_vqdqn.experiments.configs.checking import checked
from tfq_vqdqn.experiments.configs.sources import load_config, parse_assignment, preset_names
from tfq_vqdqn.experiments.runs.folder import read_config

CLEAN = 'preset = "radio-3"\n[agent]\ngamma = 0.7\n[optimizer]\nkind = "adam"\n'


@pytest.mark.parametrize(
    "name",
    [*(name for name in preset_names() if not name.startswith("default")), "Pendulum-v1", "Taxi-v4", "cartpole-V1"],
)
def test_a_resolved_config_reads_back_the_same(name):
    config = checked(load_config(name))
    assert checked(load_config(tomllib.loads(tomli_w.dumps(config.to_table())))).fingerprint() == config.fingerprint()


def test_the_paper_presets_hold_the_papers_settings():
    for name, memory in (("paper-frozen-lake", 80), ("paper-radio-5", 1000)):
        config = load_config(name)
        agent = config.agent
        assert (agent.gamma, agent.batch_size, agent.memory, agent.target_update) == (0.999, 5, memory, 20)
        assert (config.train.episodes, config.model.layers, config.optimizer.kind) == (500, 2, "paper-rmsprop")
        assert not config.evaluation.keep_best and not config.evaluation.stop


@pytest.mark.parametrize(
    "text", ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.upper(), "\n\n" + CLEAN.replace("\n", "  \n\n")]
)
def test_files_as_people_save_them(text, tmp_path):
    (tmp_path / "RUN.TOML").write_bytes(text.encode())
    assert load_config(str(tmp_path / "RUN.TOML")) == load_config(tomllib.loads(CLEAN))


@pytest.mark.parametrize(
    ("content", "cause"), [(CLEAN.encode("utf-16"), "UTF-8"), (b"gamma = 0,9", "line 1"), (b"", "env: is required")]
)
def test_unreadable_files_are_named(content, cause, tmp_path):
    (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        load_config(tmp_path / "run.toml")


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("agent.gama=0.9", "agent.gama: unknown key; did you mean 'gamma'"),
        ("agent.gamma=nan", "agent.gamma"),
        ("agent.batch_size=true", "agent.batch_size"),
        ("agent.exploration.kind=linaer", "agent.exploration.kind.*did you mean 'linear'"),
        ("model.encoding=amplitud", "model.encoding.*did you mean 'amplitude'"),
        ("optimizer.beta_1=0.5", "optimizer.beta_1: unknown key"),
        ("optimizer.learning_rates.input_scale=0.1", "no such weights"),
        ("env.id=CartPol-v1", "did you mean 'CartPole-v1'"),
        ("env.options.slippery=true", "slippery"),
        ("device=valensia", "did you mean 'valencia'"),
        ("preset=radio-7", "did you mean"),
        ("model=3", "model: must be a table"),
        ("seed=-1", "seed"),
        ("layers", "key=value"),
    ],
)
def test_mistakes_name_the_key_and_the_near_match(assignment, cause):
    with pytest.raises(ValueError, match=cause):
        checked(load_config("frozen-lake", parse_assignment(assignment)))


def test_a_tabular_agent_inherits_the_discount_but_not_the_model():
    table = load_config("frozen-lake", {"agent.kind": "sarsa"}).to_table()
    assert table["agent"]["gamma"] == 0.8 and "model" not in table


def test_a_tabular_agent_refuses_a_model_given_with_it():
    with pytest.raises(ValueError, match="cannot take model"):
        load_config("frozen-lake", {"agent.kind": "sarsa", "model.layers": 2})


def test_another_kind_of_model_inherits_no_rates_of_weight_groups():
    assert load_config("cartpole").optimizer.learning_rates
    assert load_config("cartpole", {"model.kind": "mlp"}).optimizer.learning_rates == {}


def test_a_budget_in_steps_replaces_one_in_episodes():
    assert load_config("paper-frozen-lake", {"train.steps": 5}).train.episodes is None


def test_false_removes_an_inherited_table():
    assert load_config("frozen-lake", {"evaluation": False}).evaluation is None


@needs_tfq
def test_auto_falls_back_to_tfq_only_where_it_must():
    assert checked(load_config("frozen-lake", {"engine": "auto", "model.qubits": 23})).engine == "tfq"
    with pytest.raises(ValueError, match="GiB"):
        checked(load_config("frozen-lake", {"engine": "fused", "model.qubits": 23}))


def test_a_config_may_start_from_a_file_beside_it(tmp_path):
    (tmp_path / "best.toml").write_text('preset = "radio-2"\nseed = 4\nagent.gamma = 0.25')
    (tmp_path / "mine.toml").write_text('Preset = "best.toml"\nagent.n_step = 2')
    config = load_config(tmp_path / "mine.toml")
    assert (config.agent.gamma, config.agent.n_step, config.seed) == (0.25, 2, 0)


def test_a_config_may_not_start_from_a_stored_one(tmp_path):
    (tmp_path / "config.toml").write_text('env = "planted:Task"')
    (tmp_path / "versions.json").touch()
    with pytest.raises(ValueError, match="stored run"):
        load_config({"preset": tmp_path / "config.toml"})


def test_a_config_may_not_start_from_itself(tmp_path):
    (tmp_path / "mine.toml").write_text('preset = "mine.toml"')
    with pytest.raises(ValueError, match="starts from a file itself"):
        load_config(tmp_path / "mine.toml")


@pytest.mark.parametrize("source", ["MiniGrid-Empty-5x5-v0", {"env": "MiniGrid-Empty-5x5-v0"}])
def test_an_id_from_a_package_that_is_not_imported_gets_the_way_out(source):
    with pytest.raises(ValueError, match="write 'PACKAGE:MiniGrid-Empty-5x5-v0'"):
        checked(load_config(source))


def test_dotted_keys_given_together_both_hold():
    train = load_config("frozen-lake", {"train.episodes": 3, "train.steps": 5}).train
    assert (train.episodes, train.steps) == (3, 5)


def test_an_id_in_short_form_takes_dotted_options():
    env = load_config({"env": "FrozenLake-v1", "env.options.is_slippery": False}).env
    assert (env.id, env.options) == ("FrozenLake-v1", {"is_slippery": False})


def test_the_users_own_options_are_merged_as_they_are():
    first, second = {"Model": {"kind": "a", "size": 1}, "env": "x"}, {"Model": {"kind": "b"}, "device": False}
    options = load_config({"env": {"id": "a:B", "options": first}}, {"env": {"options": second}}).env.options
    assert options == {"Model": {"kind": "b", "size": 1}, "env": "x", "device": False}


def test_stored_configs_keep_the_fingerprints_in_their_folders_names():
    runs = [path.parent for path in (Path(__file__).parent / "stored").rglob("seed-*/config.toml")]
    assert len(runs) >= 3 and all(read_config(run).fingerprint() in run.parent.name for run in runs)
