"""The bunch-by-bunch filter on the `rtl` engine: a kf_bunch_fir for each plane takes the block's place."""

from twin.bunches.fir import BunchFir
from twin.controllers.rtl import RtlController
from twin.cosim.design import RTL_FOLDER
from twin.models.errors import InputError
from twin.models.loop import Loop
from twin.models.part import Setup

_PORTS = {
    "s_axis_tready": "",
    "m_axis_tready": "",
    "s_axil_awaddr": "cfg_address",
    "s_axil_wdata": "cfg_data",
    "s_axil_wvalid": "cfg_write",
}


def core(loop: Loop, setup: Setup, plane: str) -> RtlController:
    buckets = setup.machine.harmonic_number
    if buckets < 2:
        raise InputError(
            "machine.harmonic_number = 1: kf_bunch_fir needs two buckets. Use --engine compiled."
        )
    registers = setup.table("controller", BunchFir).registers(plane, setup)
    taps = max(registers.taps.shape[1], 2)
    return RtlController.model_validate(
        {
            "kind": "rtl",
            "sources": [str(RTL_FOLDER / "kf_bunch_fir.v")],
            "top": "kf_bunch_fir",
            "parameters": {"BUNCHES": buckets, "TAPS": taps},
            "sample_bits": 12,
            "ports": _PORTS,
            "registers": registers.writes(taps),
        }
    )
