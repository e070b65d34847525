from itertools import product
from pathlib import Path

import pytest

import counterlens as cl
from counterlens.experiments.sweep import sweep
from counterlens.experiments.sweep.grid import read_grid

ONES = """name = "{name}"
alphabet = ["a", "b"]
counters = ["n"]
accept = [{{ zero = "n" }}]
rule = [{{ read = "a", add.n = {step} }}, {{ read = "b", nonzero = "n", add.n = -1 }}]
"""
DYCK = 'language = "dyck1"\n'


@pytest.fixture
def places(tmp_path):
    def places(text):
        (tmp_path / "grid.toml").write_text(text)
        return read_grid(tmp_path / "grid.toml").places

    return places


def test_lists_are_axes_except_those_of_the_analyses(places):
    grid = places("""language = ["dyck1", "shuffle2"]
        seed = [0, 1, 2, 2]
        train = { positions = ["sinusoidal", "none"], bos = true }
        probe = { probe_layers = [1, 2] }""")
    assert [tuple(place.axes.values()) for place in grid] == [
        (language, seed, positions)
        for language in ("dyck1", "shuffle2")
        for seed in range(3)
        for positions in ("sinusoidal", "none")
    ]
    last = grid[-1].cell
    assert (last.train.seed, last.probe.seed, last.train.bos) == (2, 2, True)
    assert last.probe.probe_layers == (1, 2) and last.intervene is None
    assert str(grid[-1]) == "language=shuffle2, seed=2, positions=none"


def test_an_axis_never_hides_a_column_of_the_result(places):
    first = places(DYCK + 'strings = [500, 600]\ntrain.recipe = ["paper", "fast"]')[0]
    assert first.axes == {"n_strings": 500, "train_recipe": "paper"}


def test_a_cell_is_known_by_its_settings_not_by_their_spelling(places):
    key = places(DYCK)[0].cell.key
    assert places('language = ["dyck1"]\nseed = [0, 1]\ntrain.width = [32, 64]')[0].cell.key == key
    changes = ["seed = 1", "strings = 900", "train.bos = true", "probe.counters = 0", "[intervene]"]
    assert len({key, *(places(DYCK + change)[0].cell.key for change in changes)}) == 6


def test_another_version_reuses_nothing(places, monkeypatch):
    key = places(DYCK)[0].cell.key
    monkeypatch.setattr("counterlens.experiments.sweep.grid.version", lambda _: "99")
    assert places(DYCK)[0].cell.key != key


def test_a_language_file_is_found_beside_the_sweep_and_known_by_its_rules(places, tmp_path):
    keys = []
    for file, step in (("a.toml", 1), ("b.toml", 1), ("a.toml", 2)):
        (tmp_path / file).write_text(ONES.format(name="../x", step=step))
        keys.append(places(f'language = "{file}"')[0].cell.key)
    assert keys[0] == keys[1] != keys[2]
    assert Path(keys[0]).name == keys[0] and not keys[0].startswith(".")
    with pytest.raises(cl.InputError, match="two languages have the name"):
        places('language = ["a.toml", "b.toml"]')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 0", "key 'language' is missing"),
        (DYCK + "seeds = [0, 1]", "key 'seeds' is unknown; did you mean 'seed'"),
        (DYCK + "[trian]", "key 'trian' is unknown; did you mean 'train'"),
        (DYCK + "train = 3", "key 'train' must be a table"),
        (DYCK + "train.position = ['none']", r"\[train\]: key 'position'.*'positions'"),
        (DYCK + "train.positions = ['none', 'alibi']", "key 'positions' is 'alibi'"),
        (DYCK + "train.heads = [4, 5]", "heads=5 does not divide width=32"),
        (DYCK + "train.seed = [0, 1]", "key 'seed' belongs above the tables"),
        (DYCK + "train.bos = []", "key 'bos' is an empty list"),
        (DYCK + "seed = [0, -1]", "key 'seed' is -1"),
        (DYCK + "strings = 3", "only 3 distinct strings"),
        (DYCK + "probe.layers = [1]", r"\[probe\]: key 'layers' is unknown"),
        (DYCK + "probe.targets = ['dept']", "no target 'dept'; did you mean 'depth'"),
        (DYCK + "probe.rivals = ['totl']", "no target 'totl'; did you mean 'total'"),
        (DYCK + "train = { layers = 64, width = [32, 4096] }", "weights are above the limit"),
        (DYCK + "train = { steps = 100000, snapshot_every = 1 }", "take snapshots less often"),
        (
            DYCK + "train.positions = ['none', 'rotary']\nprobe.hooks = 'blocks.0.attn.hook_rot_q'",
            "no hook",
        ),
        (DYCK + "intervene.methods = ['push']", r"\[intervene\]: key 'methods' is 'push'"),
        (DYCK + "probe.hooks = 'blocks.0.hook_resid_pots'", "no hook.*hook_resid_post"),
        (DYCK + "train.layers = [1, 2]\nintervene.hooks = 'blocks.1.hook_resid_pre'", "no hook"),
        ('language = ["shuffle2", "dyck1"]\nprobe.counters = 1', "dyck1 has no counter 1"),
        ('language = ["dyck1", "dyck"]', "key 'language': there is no language 'dyck'"),
        (DYCK + f"seed = {list(range(200))}\ntrain.steps = {list(range(1, 99))}", "10,000"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "grid.toml").write_text(text)
    with pytest.raises(cl.InputError, match=f"grid.toml.*{message}"):
        sweep(tmp_path / "grid.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_shipped_study_is_a_full_grid():
    grid = read_grid(Path(__file__).parents[2] / "studies" / "architectures.toml")
    assert list(grid.places[0].axes)[:2] == ["language", "seed"]
    assert grid.places[0].cell.intervene is not None
    values = [{place.axes[axis] for place in grid.places} for axis in grid.places[0].axes]
    every = [dict(zip(grid.places[0].axes, cell, strict=True)) for cell in product(*values)]
    possible = [cell for cell in every if cell["bos"] or cell["task"] != "lm"]
    assert len(grid.places) == len(possible) > 100
    assert all(place.axes in possible for place in grid.places)
