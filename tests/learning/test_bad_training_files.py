"""Recordings and checkpoints that are cut short, foreign or too large, and a disk that fills."""

import resource
import shutil

import h5py
import numpy as np
import pytest

import twin
from twin.learning.recording import load_recording
from twin.learning.rewards import rescore
from twin.seals import HDF5_SEAL_BYTES

SCENARIO = {"episode.steps": 100, "training.episodes": 2}
HUGE = {"shape": (100, 10**9), "dtype": "f4", "chunks": (1, 1000)}


def resume(folder, episodes=3, **options):
    scenario = twin.load("betatron", SCENARIO | {"training.episodes": episodes})
    return twin.train(scenario, out=folder, resume=True, report=False, **options)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder, scenario = tmp_path_factory.mktemp("training"), twin.load("betatron", SCENARIO)
    twin.train(
        scenario, out=folder, report=False, on_episode=lambda _, each: each.save(folder / "episode.h5")
    )
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "training")


def change(path, name, value):
    """As another program would write it, without the twin's checksum."""
    with path.open("r+b") as stream:
        stream.write(bytes(HDF5_SEAL_BYTES))
    with h5py.File(path, "r+") as file:
        del file[name]
        if value is not None:
            file.create_dataset(name, **(value if value is HUGE else {"data": value}))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("noise", None, "'noise' is missing"),
        (
            "output",
            np.zeros(100),
            r"'output' has the shape \(100,\), and should hold numbers of shape \(100, 1\)",
        ),
        ("observation", np.zeros(100), r"'observation' has the shape \(100,\)"),
        ("sample", ["x"] * 100, "'sample' .* should hold numbers"),
        ("sample", np.full(100, 1e300), r"'sample' holds 1e\+300 in row 0"),
        ("step", np.arange(100) / 2, "whole numbers"),
        ("observation", HUGE, "holds 100,000,000,401 values, over the limit"),
        ("machine", "current = 1", "should be a JSON object"),
        ("machine", HUGE, "at most 16 MiB"),
    ],
)
def test_a_recording_in_another_form_is_refused(folder, name, value, message):
    change(folder / "episode.h5", name, value)
    with pytest.raises(twin.InputError, match=rf"episode\.h5.*{message}"):
        load_recording(folder / "episode.h5")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scenario", "not TOML"),
        ("history", "[1]"),
        ("best", None),
        ("learner/weights/log_std", np.zeros(2)),
        ("learner/weights/log_std", HUGE),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_left_as_it_is(folder, name, value):
    change(path := folder / "checkpoint.h5", name, value)
    before = path.read_bytes()
    with pytest.raises(twin.InputError, match=r"checkpoint\.h5 is damaged"):
        resume(folder)
    assert path.read_bytes() == before


def test_files_that_are_cut_short_or_of_another_kind_are_refused(folder):
    checkpoint, episode = folder / "checkpoint.h5", folder / "episode.h5"
    contents = {path: path.read_bytes() for path in (checkpoint, episode)}
    for path, other, read in (
        (checkpoint, episode, lambda: resume(folder)),
        (episode, checkpoint, lambda: load_recording(episode)),
    ):
        for content in (b"", b"text", contents[path][:-100], contents[other]):
            path.write_bytes(content)
            with pytest.raises(twin.InputError, match=rf"{path.name} is (damaged|not a)"):
                read()


def test_a_training_is_not_resumed_with_another_reward_function(folder):
    with pytest.raises(twin.InputError, match="with the reward 'l2', not '<lambda>'"):
        resume(folder, reward=lambda sample, action: -abs(sample))


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(folder):
    before, limits = (folder / "checkpoint.h5").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(*_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))

    try:
        with pytest.raises(twin.InputError, match=r"Cannot write .*checkpoint\.h5"):
            resume(folder, on_episode=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (folder / "checkpoint.h5").read_bytes() == before and not list(folder.glob(".partial*"))
    assert len(resume(folder).history) == 3


def test_a_recordings_current_that_is_no_number_is_left_out(folder, tmp_path):
    (tmp_path / "shift").mkdir()
    shutil.copy(folder / "episode.h5", tmp_path / "shift")
    change(tmp_path / "shift" / "episode.h5", "machine", '{"current_ma": "about 1 mA"}')
    assert load_recording(tmp_path / "shift" / "episode.h5").current_ma is None
    assert load_recording(folder / "episode.h5").current_ma == pytest.approx(np.exp(-3 / 1350))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"reward": 5}, "reward = 5: give a name"), ({"source": "shift"}, "FolderSource")],
)
def test_arguments_of_the_wrong_kind_are_explained(options, message):
    with pytest.raises(twin.InputError, match=message):
        twin.train("betatron", **options)


def test_a_training_that_kept_no_episodes_says_so_when_rescored(folder):
    assert len(rescore(folder, "l1")) == 1
    (folder / "episode.h5").unlink()
    with pytest.raises(twin.InputError, match="kept no episodes"):
        rescore(folder, "l1")
