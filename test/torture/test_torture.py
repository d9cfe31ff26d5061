"""The short runs. long.py has the others."""

from torture import faults
from torture.trial import shuffled, torture


def test_every_quick_fault(engine_rig, seed):
    rig = engine_rig()
    chosen = (
        faults.SERVER + faults.OPERATOR + (faults.NETWORK + faults.BROKER if rig.brokers else [])
    )
    assert torture(rig, seed, shuffled(chosen, seed, seconds=18)) == []


def test_crash_at_each_point(engine_rig, seed):
    rig = engine_rig()
    crashes = [faults.crash_at(point, "kill") for point in faults.crash_points(rig)]
    assert torture(rig, seed, crashes, calm=0.2) == []
