"""The price table, and whether an instance has what a job needs."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import Field, ValidationError

from tiltyard.core.config import Section, describe_problem
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.tables import Row, read_table
from tiltyard.workloads.estimate import Demand

PRICES = Path(__file__).with_name("prices.csv")
_USABLE = 0.9  # of an instance's memory: its system and SageMaker's agents take the rest


class Instance(Section):
    instance: str = Field(pattern=r"^ml\.[a-z0-9-]+\.[a-z0-9]+$")
    dollars_per_hour: float = Field(ge=0)
    cpus: int = Field(ge=1)
    memory_gib: float = Field(gt=0)
    gpus: int = Field(0, ge=0)
    gpu_memory_gb: float = Field(0, ge=0)  # of each
    processing: bool = True  # whether a processing job can have it

    def shortage(self, demand: Demand) -> str | None:
        memory = _USABLE * self.memory_gib * 2**30
        for needed, there, what in (
            (demand.gpus, self.gpus, "GPUs"),
            (demand.gpu_memory / 1e9, self.gpu_memory_gb, "GB on each GPU"),
            (demand.memory / 1e9, memory / 1e9, "GB of memory"),
            (demand.cpus, self.cpus, "CPUs"),
        ):
            if needed > there:
                return f"needs {needed:,.4g} {what}, and {self.instance} has {there:,.4g}"
        return None


Prices = Mapping[str, Instance]


def read_prices(path: Path) -> Prices:
    prices: dict[str, Instance] = {}
    for row in read_table(path, Instance.key_names()):
        one = _instance(row)
        if prices.setdefault(one.instance, one) != one:
            raise BadInput(f"{row.place}, gives {one.instance} again, and differently.")
    return prices


def _instance(row: Row) -> Instance:
    cells = {name.lower().replace(" ", "_"): cell for name, cell in row.values.items()}
    texts = {name: _plain(cells.get(name)) for name in Instance.key_names()}
    for name, text in texts.items():
        # No instance costs a thousand dollars an hour, so only a price is beyond doubt.
        if name != "dollars_per_hour" and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
            raise BadInput(f"{row.place}: {cells[name]} could be two numbers. Drop its separator.")
    try:
        return Instance.model_validate({name: text for name, text in texts.items() if text})
    except ValidationError as error:
        problem = describe_problem(error, "").partition(": give ")[0].rstrip(".")
        raise BadInput(f"{row.place}: {problem}.") from None


def _plain(cell: object) -> str:
    """A spreadsheet writes a price with its sign, and in much of the world with a comma."""
    return "" if cell is None else str(cell).strip().strip("$").strip().lower().replace(",", ".")


def choose_instance(
    prices: Prices, named: str | None, demand_on: Callable[[Instance], Demand], job: str
) -> Instance:
    """The one that is named, or the cheapest with room and, if possible, a core for each role."""
    by_price = sorted(prices.values(), key=lambda one: one.dollars_per_hour)
    fitting = [one for one in by_price if not one.shortage(demand_on(one))]
    roomy = [one for one in fitting if one.cpus >= demand_on(one).busy_cpus]
    best = roomy[0] if roomy else max(fitting, key=lambda one: one.cpus, default=None)
    if named is None and best:
        return best
    if named is not None and named not in prices:
        raise BadInput(f"The price table has no {named} for {job}.{suggest(named, prices)}")
    if not by_price:
        raise BadInput(f"The price table has no instance for {job}.")
    instance = prices[named] if named else by_price[-1]
    if shortage := instance.shortage(demand_on(instance)):
        advice = f"{best.instance} would do." if best else "Nothing in the price table would do."
        raise BadInput(f"{job[0].upper()}{job[1:]} {shortage}. {advice}")
    return instance
