import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import tiltyard
from tests.running import train
from tests.toy_envs import Counting

FRAMES = {
    "grey": np.full((9, 15), 51, np.uint8),
    "one channel": np.full((9, 15, 1), 51, np.uint8),
    "with alpha": np.full((9, 15, 4), 51, np.uint8),
    "floats": np.full((9, 15, 3), 0.2),
}


class Drawn(Counting):
    def __init__(self, frame="grey", render_mode=None):
        super().__init__()
        self.render = lambda: FRAMES[frame]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = {"env.id": f"{__name__}:Drawn", "stop.updates": 1}
    return train(tmp_path_factory.mktemp("drawn") / "run", keys).path


@pytest.mark.parametrize("frame", FRAMES)
def test_each_usual_kind_of_frame_is_shown_as_it_was_meant(run, tmp_path, frame):
    for name in ("play.gif", "play.mp4"):
        tiltyard.evaluate(run, {"env.kwargs.frame": frame}, video=tmp_path / name)
    with Image.open(tmp_path / "play.gif") as picture:
        assert picture.convert("RGB").getpixel((3, 3)) == (51, 51, 51)
    about, first, *_ = imageio_ffmpeg.read_frames(tmp_path / "play.mp4")
    assert (about["size"], first[0]) == ((16, 10), pytest.approx(51, abs=3))


@pytest.mark.parametrize("name", ["play.gif", "play.mp4"])
def test_a_file_that_cannot_be_written_is_told_of(run, tmp_path, name):
    (tmp_path / name).symlink_to(tmp_path / "gone" / name)
    with pytest.raises(tiltyard.BadInput, match=r"could not be written.*No such file"):
        tiltyard.evaluate(run, video=tmp_path / name)
