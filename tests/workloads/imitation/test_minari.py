"""Data sets that Minari itself has written."""

import json
import shutil

import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import tiltyard
from tests.running import toy
from tests.toy_demonstrations import clone, examples_in
from tests.toy_envs import Masked
from tiltyard.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
ID = "lab/pendulum/steady-v0"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def create(env, observations, actions, infos=None, **options):
    ends = np.arange(len(actions)) == len(actions) - 1
    steps = {"rewards": ends * 1.0, "terminations": ends, "truncations": ends & False}
    episode = EpisodeBuffer(observations=observations, actions=actions, infos=infos, **steps)
    minari.create_dataset_from_buffers(ID, [episode, episode], env=env, **options)


def create_pendulum(**options):
    env = gymnasium.wrappers.ClipReward(gymnasium.make("Pendulum-v1", g=9.0), min_reward=-5)
    env = gymnasium.wrappers.RecordEpisodeStatistics(env)
    create(env, np.eye(3, dtype=np.float32), np.float32([[2], [-1]]), **options)


def edit_metadata(root, change):
    path = root / ID / "data/metadata.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_data_set_is_found_by_id_or_by_folder(data_format, root, tmp_path, monkeypatch):
    create_pendulum(data_format=data_format)
    shutil.copytree(root / ID, tmp_path / "copy-v1")
    monkeypatch.chdir(tmp_path)
    for name in (ID, "copy-v1", root / ID / "data"):
        examples, episodes = examples_in(name, {"env.id": "Pendulum-v1"})
        assert examples.observations.tolist() == [[1, 0, 0], [0, 1, 0]] * 2
        assert examples.actions.tolist() == [[1], [-0.5]] * 2
        assert episodes.tolist() == [0, 0, 1, 1]


def test_its_environment_is_the_default(run):
    create_pendulum()
    config = RunFolder(clone(run, ID)).read_config()
    env = config["env"]
    assert (config["demonstrations"], env["id"], env["kwargs"]) == (ID, "Pendulum-v1", {"g": 9.0})
    assert [wrapper["name"].rpartition(":")[2] for wrapper in env["wrappers"]] == ["ClipReward"]


def test_masks_come_from_its_infos():
    masks = np.int8([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 0, 0]])
    create(Masked(), {"turn": np.arange(3)}, np.array([0, 3]), {"action_mask": masks})
    np.testing.assert_array_equal(examples_in(ID, toy("Masked"))[0].masks[:2], masks[:2])


def test_a_missing_one_is_not_fetched(root):
    with pytest.raises(tiltyard.BadInput, match=f"run: minari download {ID}"):
        examples_in(ID)
    assert not root.exists()


def test_its_stored_spec_runs_no_code(root, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    create_pendulum()

    def plant(**parts):
        spec = json.loads(json.loads((root / ID / "data/metadata.json").read_text())["env_spec"])
        edit_metadata(root, lambda stored: stored | {"env_spec": json.dumps(spec | parts)})

    plant(entry_point="planted:Env")
    clone(tmp_path / "registered", ID)
    plant(additional_wrappers=[{"name": "Wrapper", "entry_point": "planted:Wrap", "kwargs": {}}])
    with pytest.raises(tiltyard.BadInput, match="planted:Wrap"):
        clone(tmp_path / "refused", ID)
    clone(tmp_path / "given", ID, {"env.id": "Pendulum-v1"})
    edit_metadata(root, lambda stored: {key: stored[key] for key in stored if "space" not in key})
    with pytest.raises(tiltyard.BadInput, match="does not store its spaces"):
        examples_in(ID, {"env.id": "Pendulum-v1"})


def test_a_damaged_one_is_named(root):
    create_pendulum()
    (root / ID / "data/main_data.hdf5").write_bytes(b"torn")
    with pytest.raises(tiltyard.BadInput, match=f"The Minari data set {ID} cannot be read"):
        examples_in(ID, {"env.id": "Pendulum-v1"})
