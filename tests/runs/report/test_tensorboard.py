import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.running import column, train


def test_tensorboard_equals_the_metrics_even_after_rows_were_cut(run):
    train(run, {"stop.updates": 5, "checkpoint.every": 3})
    shutil.rmtree(run / "checkpoints/last-00000005")
    train(run, {"stop.updates": 6}, resume=True)
    curve = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/loss")
    assert [point.step for point in curve] == column(run, "steps")
    assert [point.value for point in curve] == pytest.approx(column(run, "train/loss"))
