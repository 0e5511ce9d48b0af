"""`make bench` for `tiltyard serve`: bosses that each ask at every tick, on the same cores."""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import urllib3
from safetensors.numpy import load

from benchmarks import output
from benchmarks.vampire import vampire
from tiltyard.monsters.bundles.description import ObservedMonster
from tiltyard.monsters.bundles.game_setup import Origin
from tiltyard.monsters.runtime.bundle import MONSTER, WEIGHTS, Bundle
from tiltyard.monsters.runtime.runtime import Runtime

TICK, SECONDS = 0.1, 15
HEADERS = ("bosses", "requests/s", "p50 ms", "p99 ms", "refused")


def _bodies() -> list[bytes]:
    setup, monster = (
        Origin.of(bundle := Bundle.read(vampire())).setup,
        ObservedMonster(json.loads(bundle.files[MONSTER]), load(bundle.files[WEIGHTS])),
    )
    setup.play(Runtime(monster), setup.fight_specs(range(16)))
    rows = zip(*(one[:, None].tolist() for one in monster.sample()), strict=True)
    return [json.dumps({"observations": one, "action_masks": mask}).encode() for one, mask in rows]


def _load(url: str, bosses: int, bodies: list[bytes]) -> list[str]:
    """A request's time counts from when it was due, so falling behind shows."""
    pool = urllib3.PoolManager(maxsize=bosses, headers={"Content-Type": "application/json"})
    began = time.perf_counter() + 1

    def boss(number: int) -> list[tuple[float, int]]:
        found = []
        for tick, due in enumerate(began + TICK * (np.arange(SECONDS / TICK) + number / bosses)):
            time.sleep(max(due - time.perf_counter(), 0))
            body = bodies[(number + tick * bosses) % len(bodies)]
            status = pool.request("POST", f"{url}/v1/act", body=body, retries=False).status
            found.append((1000 * (time.perf_counter() - due), status))
        return found

    with ThreadPoolExecutor(bosses) as threads:
        taken, statuses = np.concatenate(list(threads.map(boss, range(bosses)))).T
    figures = len(taken) / (time.perf_counter() - began), *np.percentile(taken, [50, 99])
    return [str(bosses), *map(output.figure, figures), str((statuses != 200).sum())]


def main(source: str | None, bosses: list[int]) -> None:
    bodies = _bodies()
    command = [sys.executable, "-m", "tiltyard", "serve", source or vampire(), "--port=0"]
    command.append("--any-signer")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            lines = [_load(url, count, bodies) for count in (1, *bosses)][1:]  # the first warms it
        finally:
            server.terminate()
    output.show(f"serving {source or 'the bundle'}", HEADERS, lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", help="Another model of the arena's monster, such as a family")
    parser.add_argument("--bosses", type=int, nargs="+", default=[1, 10, 20, 50])
    main(**vars(parser.parse_args()))
