"""Stands in for `caput` and `caget`, on the library that they use. Unlike them, it fails at a refused write."""

import argparse
import sys

import epics

PATIENCE_S = 60

parser = argparse.ArgumentParser()
tools = parser.add_subparsers(dest="tool")
caput, caget = tools.add_parser("caput"), tools.add_parser("caget")
caput.add_argument("-c", dest="waits", action="store_true")
caput.add_argument("name")
caput.add_argument("value")
caget.add_argument("-#", dest="count", type=int)
caget.add_argument("name")
given = parser.parse_args()

variable = epics.PV(given.name, auto_monitor=False)
if not variable.wait_for_connection(PATIENCE_S):
    sys.exit(f"{given.name} was not found.")
if given.tool == "caget":
    print(given.name, *variable.get(count=given.count, timeout=PATIENCE_S))
else:
    variable.put(float(given.value), wait=given.waits, timeout=PATIENCE_S)
    print(given.name, variable.get(timeout=PATIENCE_S))
    if refusal := epics.caget("SIM:KINGFISHER:MESSAGE", as_string=True, timeout=PATIENCE_S):
        sys.exit(refusal)
