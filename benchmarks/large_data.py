"""Does a run's own memory grow with the text of its data set?

Each run is two updates of `sft` with `--local`, so that one process is the driver and the
collector. It may have less private memory (RLIMIT_DATA) than the large data set takes.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import output

SMALL_MB, LARGE_MB, LIMIT_MB = 30, 3000, 2000
ROW_BYTES = 20_000
FORMS = ("saved", "jsonl", "parquet")
HEADERS = ("", "data, MB", "rows", "peak private MB", "ratio", "CPU seconds")
_ROWS_AT_ONCE = 500
_KEYS = (
    "policy.model=tiltyard.recipes.reasoning_task:tiny_model",
    "learner.device=cpu",
    "stop.updates=2",
    "task.reward=exact",
    "task.timeout=null",
    "policy.max_new_tokens=4",
)


@dataclass(frozen=True)
class Measured:
    form: str
    data_mb: int
    rows: int
    private_mb: float
    cpu_seconds: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=FORMS, help=f"some of {', '.join(FORMS)}")
    results, lines = [], []
    for form in parser.parse_args().forms:
        small, large = _measure(form, SMALL_MB), _measure(form, LARGE_MB)
        results += [small, large]
        lines += [_line(small, small), _line(large, small)]
    output.show(f"under a limit of {LIMIT_MB:,} MB", HEADERS, lines)
    output.save("large_data", results)


def _measure(form: str, megabytes: int) -> Measured:
    output.progress(f"{form}: {megabytes:,} MB")
    rows = megabytes * 10**6 // ROW_BYTES
    with tempfile.TemporaryDirectory() as folder:
        data = _write(Path(folder), form, rows)
        command = "-m", "tiltyard", "train", "sft", *_KEYS, f"task.data={data}", "--local"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        peak = _peak_private_mb([sys.executable, *command, "--out", f"{folder}/run"])
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Measured(form, megabytes, rows, peak, seconds)


def _write(folder: Path, form: str, rows: int) -> Path:
    """Most of a row is a column for rewards, as the tests are in a data set of programs."""
    import datasets
    import pyarrow as pa
    import pyarrow.parquet as pq

    def batch(start: int) -> list[dict[str, str]]:
        return [
            {"prompt": f"{n}+1", "completion": str(n + 1), "tests": f"{n:9} " * (ROW_BYTES // 10)}
            for n in range(start, min(rows, start + _ROWS_AT_ONCE))
        ]

    path, batches = folder / f"data.{form}", map(batch, range(0, rows, _ROWS_AT_ONCE))
    if form == "jsonl":
        with path.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for some in batches for row in some)
        return path
    schema = pa.Table.from_pylist(batch(0)).schema
    with (pq.ParquetWriter if form == "parquet" else pa.ipc.new_stream)(str(path), schema) as out:
        for some in batches:
            out.write_table(pa.Table.from_pylist(some))
    if form == "parquet":
        return path
    datasets.disable_progress_bars()
    datasets.Dataset.from_file(str(path)).save_to_disk(folder / "saved")
    return folder / "saved"


def _peak_private_mb(command: list[str]) -> float:
    """Sample the anonymous memory, which leaves out the file pages that the system may drop."""

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (LIMIT_MB * 10**6,) * 2)

    peak = 0
    with subprocess.Popen(command, preexec_fn=limit, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            sizes = [int(line.split()[1]) for line in status if line.startswith("RssAnon")]
            peak = max([peak, *sizes])
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"The run failed with the exit code {process.returncode}.")
    return peak * 1024 / 10**6


def _line(one: Measured, small: Measured) -> tuple[str, ...]:
    ratio = one.private_mb / small.private_mb
    sizes = (f"{number:,.0f}" for number in (one.data_mb, one.rows, one.private_mb))
    return one.form, *sizes, f"{ratio:.2f}", f"{one.cpu_seconds:.0f}"


if __name__ == "__main__":
    main()
