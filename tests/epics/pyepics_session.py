"""A shift at the console, with pyepics and libca. Run by test_ioc.py, in a process of its own."""

import json
import time

import epics

PREFIX = "SIM:KINGFISHER:"


def pv(name, **options):
    found = epics.PV(PREFIX + name, **({"auto_monitor": False} | options))
    assert found.wait_for_connection(20), name
    return found


def refused(name, value):
    """The value before and after a write, and the alarm's severity then."""
    target = pv(name)
    before = target.get()
    try:
        target.put(value, wait=True, timeout=20)
    except epics.ca.CASeverityException as error:
        assert "Write access denied" in str(error)
    return before, target.get(), target.get_timevars()["severity"]


states, waveforms = [], []
status = pv("STATUS", auto_monitor=True, callback=lambda value, **_: states.append(value))
watched = pv("RECORD:SAMPLE", auto_monitor=True, callback=lambda value, **_: waveforms.append(value))
gain = pv("CONTROLLER:GAIN")
seen = {"first_gain": gain.get()}
gain.put(0.5, wait=True)
pv("ARM").put(1, wait=True)
pv("TRIGGER").put(1, wait=True, timeout=60)
seen |= {
    "gain": gain.get(),
    "sample": pv("RECORD:SAMPLE").get().tolist(),
    "action": pv("RECORD:ACTION").get().tolist(),
    "metadata": pv("ACTUATOR:CABLE_DELAY_NS").get_ctrlvars(),
    "writable": [pv(name).write_access for name in ("SCALE:GAIN", "CURRENT_MA", "GATE:FIFO_DEPTH")],
    "refused": [refused("SCALE:GAIN", 1e6), refused("SELECT:CHANNEL", 4), refused("CURRENT_MA", 5.0)],
    "message": pv("MESSAGE").get(as_string=True),
}
deadline = time.monotonic() + 20
while (len(states) < 4 or len(waveforms[-1]) == 0) and time.monotonic() < deadline:
    time.sleep(0.01)
seen |= {"states": [status.enum_strs[each] for each in states], "monitored": waveforms[-1].tolist()}
print(json.dumps(seen))
