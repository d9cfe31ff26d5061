"""How a limit is measured: at a tenth of it, at it, and one step past it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import psycopg

from case import Case, Group
from kit.memory import MemoryWatch
from many_topics import cpu
from trial import HANG, Trial, expect

MB = 1 << 20
GROWTH = 2.5  # the most that each unit may cost at the limit, over its cost at a tenth
NOISE = 0.05  # seconds

Step = Callable[[], object]


class Subject:
    """One size of one limit. `name` is free for its topic and its tables."""

    def __init__(self, trial: Trial, size: int) -> None:
        self.trial = trial
        self.db = trial.db
        self.size = size
        self.name = f"t{size}"
        self.session = trial.db.session()  # does the measured work, and nothing else

    def topic(self, partitions: int = 0, **policies: object) -> None:
        self.db.create_topic(self.name, partitions)
        self.db.set_policies(self.name, **{"chunking": True, **policies})

    def table(self, columns: str, **options: str) -> None:
        self.db.foreign_table(self.name, columns, **{"topic": self.name, **options})

    def schema(self, kind: str, definition: object) -> None:
        """A Protobuf schema is a descriptor set, whose root is M."""
        create = "SELECT pulsar.create_schema(%s, %s, %s{})"
        if isinstance(definition, bytes):
            self.session.sql(create.format(", 'M'"), self.name, kind, definition)
        else:
            self.session.sql(create.format(""), self.name, kind, json.dumps(definition))

    def store(self, body: bytes) -> None:
        self.db.connection.execute("SELECT pulsar.publish(%s, %b)", (self.name, body))
        self.db.close()  # to free its memory
        self.flush()

    def publish(self, payload: str, count: int, more: str = "") -> None:
        """`payload` and `more` are SQL, which can use the message's number n."""
        self.session.sql(f"""SELECT count(pulsar.publish('{self.name}', {payload}{more}))
                             FROM generate_series(1, {count}) n""")
        self.flush()

    def flush(self) -> None:
        self.db.sql(f"SELECT pulsar.flush('{HANG} s')")

    def query(self, query: str, wanted: int) -> Step:
        """In the query, @ stands for the name."""
        query = query.replace("@", self.name)
        return lambda: expect(query[:200], self.session.value(query), wanted)


@dataclass(frozen=True)
class Limit:
    """`job` prepares the work, and returns the step that is measured, which checks its result.
    Either may be what refuses."""

    name: str
    job: Callable[[Subject], Step]
    size: int
    refusal: str | None  # the SQLSTATE, or its class; None if nothing is refused
    seconds: float = 1  # of the server's CPU, at most
    megabytes: int = 64  # of any one process, at most
    step: int = 1  # from the size to the first that is refused
    power: int = 1  # of the size, that the time goes by; 2 for converting a number's base
    divisor: int = 10  # of the size, for the run that it is compared with


def use(trial: Trial, limit: Limit, size: int) -> tuple[float, int]:
    """Returns the seconds and the bytes."""
    subject = Subject(trial, size)
    step = limit.job(subject)
    subject.session.sql("SELECT pulsar.flush()")
    with MemoryWatch(trial.rig.cluster) as memory:
        seconds = cpu(trial, step)
    subject.session.close()
    return seconds, memory.peak


def refuse(trial: Trial, limit: Limit) -> float:
    """Returns the seconds of the step, which are none if it is not reached."""

    def is_refused(step: Step) -> bool:
        try:
            step()
        except psycopg.Error as error:
            if not str(error.sqlstate).startswith(str(limit.refusal)):
                raise
            states.append(error.sqlstate)
        return bool(states)

    states: list[str | None] = []
    steps: list[Step] = []
    subject = Subject(trial, limit.size + limit.step)
    if is_refused(lambda: steps.append(limit.job(subject))):
        return 0
    seconds = cpu(trial, partial(is_refused, steps[0]))
    expect(f"refusals past the limit of {limit.name}", len(states), 1)
    return seconds


def measure(limit: Limit, trial: Trial) -> float:
    trial.db.sql(f"ALTER DATABASE {trial.db.name} SET synchronous_commit = off")
    trial.db.close()
    trial.db.sql("CREATE EXTENSION pulsar")
    few_seconds, few_bytes = use(trial, limit, max(limit.size // limit.divisor, 1))
    seconds, peak = use(trial, limit, limit.size)
    refusing = refuse(trial, limit) if limit.refusal else 0

    allowed = min(limit.seconds, limit.divisor**limit.power * GROWTH * few_seconds + NOISE)
    if (
        seconds > allowed
        or peak > min(limit.megabytes * MB, limit.divisor * GROWTH * few_bytes)
        or refusing > min(limit.seconds, 2 * seconds + NOISE)
    ):
        raise RuntimeError(
            f"{limit.name}: {seconds:.3f} s and {peak // MB} MB, against {few_seconds:.3f} s and "
            f"{few_bytes // MB} MB at 1/{limit.divisor}; {refusing:.3f} s to refuse"
        )
    return seconds


def group(name: str, limits: list[Limit]) -> Group:
    return Group(f"limits-{name}", [Case(each.name, partial(measure, each)) for each in limits])
