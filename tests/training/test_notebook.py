"""A real Jupyter kernel, whose cell defines what it trains and is run twice."""

import sys
from contextlib import contextmanager

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from tests.running import rows

CELL = """
import gymnasium, numpy as np, tiltyard

class Paying(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.rate * PAY, True, False, {}

env = Paying()
env.rate = 10
keys = {"env.id": env, "collect.steps": 8, "collect.actors": 1, "stop.updates": PAY}
run = tiltyard.train("ppo", keys, out="run", local=LOCAL, overwrite=True)
print("Scored", tiltyard.evaluate(run).mean_return, len(tiltyard.load(run).probabilities([0])))
"""
IMPORTING_RAY = """
with tiltyard.cluster.ray_internals.without_widget_notices():
    import ray
"""


@contextmanager
def notebook(folder):
    """Yield a function that runs a cell, and returns what it shows. The sockets are files."""
    manager = KernelManager(transport="ipc", ip=str(folder / "k"), kernel_name="ours")
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=[*command, f"--ipython-dir={folder}"], language="python")
    manager.start_kernel(cwd=folder)
    client = manager.client()
    client.start_channels()

    def run_cell(code):
        shown = []
        client.execute_interactive(code, output_hook=lambda sent: shown.append(sent["content"]))
        return "".join(part.get("text") or part.get("evalue", "") for part in shown)

    try:
        client.wait_for_ready(180)
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def test_a_cell_runs_twice_and_a_refusal_names_arguments(tmp_path):
    with notebook(tmp_path) as run_cell:
        for pay in (2, 1):
            shown = run_cell(f"PAY, LOCAL = {pay}, True\n{CELL}")
            assert f"Scored {10.0 * pay} 2" in shown
            assert [row["train/mean_return"] for row in rows(tmp_path / "run")] == [10 * pay] * pay
        refusal = run_cell("tiltyard.train('ppo', keys, out='run')")
        assert run_cell(IMPORTING_RAY) == ""
    assert "overwrite=True" in refusal
