import json

import imageio_ffmpeg
import pytest
from PIL import Image

import tiltyard
from tests.running import cli_here, rows
from tests.toy_circuits import ring, stadium, write

SHORT = {"env.count": 64, "eval.episodes": 8, "eval.every": 10}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("racing")
    keys = SHORT | {"env.kwargs.track": write(folder / "Oval.csv", stadium(200))}
    keys |= {"stop.steps": 500_000, "policy.lr": 1e-3}
    return tiltyard.train("racing", keys, out=folder / "run", local=True, quiet=True).path


def test_a_car_learns_to_lap_and_brake_and_is_scored_by_its_laps(run):
    laps = json.loads(cli_here("eval", run, "seed=5", "--json"))
    assert laps["lap_completion_rate"] == 1
    assert laps["mean_lap_time"] < 1.3 * laps["reference_lap_time"]
    assert laps["mean_off_track"] < 0.05
    assert rows(run)[-1]["train/reward/progress"] > 0 > rows(run)[-1]["train/reward/jerk"]

    speeds = [speed for *_, speed in json.loads((run / "route.json").read_text())["line"]]
    assert max(speeds) > 1.5 * min(speeds)
    assert "Oval: a lap in" in (run / "report.html").read_text()


def test_with_no_lap_there_is_no_lap_time(run):
    laps = json.loads(cli_here("eval", run, "eval.max_steps=20", "--json"))
    assert (laps["lap_completion_rate"], laps["mean_lap_time"]) == (0, None)


def test_it_is_evaluated_on_other_circuits(run, tmp_path):
    files = [write(tmp_path / f"{size}.csv", ring(size)) for size in (60, 200)]
    short, long, both = (
        tiltyard.evaluate(run, {"env.kwargs.track": track}).details["reference_lap_time"]
        for track in (*files, files)
    )
    assert short < both < long


def test_a_lap_is_filmed(run, tmp_path):
    lap = tiltyard.evaluate(run, episodes=1, video=tmp_path / "lap.mp4")
    frames, seconds = imageio_ffmpeg.count_frames_and_secs(str(tmp_path / "lap.mp4"))
    assert (frames, seconds) == (lap.mean_length, pytest.approx(lap.mean_length / 10, abs=0.2))
    tiltyard.evaluate(run, {"eval.max_steps": 5}, episodes=1, video=tmp_path / "start.gif")
    with Image.open(tmp_path / "start.gif") as video:
        assert (video.n_frames, video.size) == (5, (480, 320))
