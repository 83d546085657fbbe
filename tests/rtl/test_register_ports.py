"""A user's core with registers: as vendors' templates name them, behind a plain strobe, and in mid-episode."""

import numpy as np
import pytest

import twin
from twin.cosim import registers
from twin.models.errors import InputError

DATAPATH = """
module mine (
    input aclk, aresetn, input signed [15:0] s_axis_tdata, input s_axis_tvalid,
    output [15:0] m_axis_tdata, output m_axis_tvalid, PORTS);
  reg [3:0] shift;
  assign m_axis_tdata = {s_axis_tdata >>> shift} ^ 16'h8000;
  assign m_axis_tvalid = s_axis_tvalid;
  REGISTERS
endmodule
"""
VIVADO = DATAPATH.replace(
    "PORTS",
    """input S_AXI_ACLK, S_AXI_ARESETN, S_AXI_AWVALID, S_AXI_WVALID, S_AXI_BREADY,
    input [3:0] S_AXI_AWADDR, S_AXI_WSTRB, input [31:0] S_AXI_WDATA,
    output reg S_AXI_AWREADY, S_AXI_BVALID, output S_AXI_WREADY""",
).replace(
    "REGISTERS",
    """assign S_AXI_WREADY = S_AXI_AWREADY;
  always @(posedge S_AXI_ACLK) begin
    S_AXI_AWREADY <= S_AXI_ARESETN && S_AXI_AWVALID && S_AXI_WVALID && !S_AXI_AWREADY;
    S_AXI_BVALID <= S_AXI_ARESETN && (S_AXI_AWREADY || S_AXI_BVALID && !S_AXI_BREADY);
    if (S_AXI_AWREADY && &S_AXI_WSTRB && S_AXI_AWADDR == 4) shift <= S_AXI_WDATA;
  end""",
)
STROBED = DATAPATH.replace("PORTS", "input bus_clk, bus_rst, we, input [3:0] adr, dat").replace(
    "REGISTERS", "always @(posedge bus_clk) if (bus_rst) shift <= 0; else if (we && adr == 4) shift <= dat;"
)
STREAMS = """
action_signed = false
registers = [[4, 1]]
ports.s_axis_tready = ""
ports.m_axis_tready = ""
"""
STROBE = """
ports.s_axil_awaddr = "adr"
ports.s_axil_wdata = "dat"
ports.s_axil_wvalid = "we"
tie = { bus_clk = "aclk", bus_rst = "!aresetn" }
"""


def reload(**values):
    return {"episode.steps": 24, "faults.reload": {"kind": "weight_reload", "step": 15, **values}}


@pytest.mark.parametrize(
    ("core", "description"),
    [(VIVADO, 'register_prefix = "S_AXI_"'), (STROBED, STROBE)],
    ids=["axi", "strobe"],
)
def test_registers_are_written_at_the_start_and_between_two_steps(project, core, description):
    path = project(core, f'model = "model.py"{STREAMS}{description}')
    (path.parent / "model.py").write_text("def answers(samples, _):\n    return (samples >> 1) + 2**15\n")
    run = twin.run(twin.load(path, reload(registers=[[4, 3]])))
    words = np.rint(run.sample * 2**15).astype(int)
    assert list(run.action * 2**15) == [*words[:15] >> 1, *words[15:] >> 3] and words[14:16].all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            {"controller.registers": [[16, 1]]},
            r"controller\.registers: 16 \(0x10\) does not fit the 4 bits of adr",
        ),
        ({"controller.registers": [[4, -9]]}, "-9 .* does not fit the 4 bits of dat"),
        (reload(weights="network.onnx"), r"faults\.reload: .* through `registers` alone"),
    ],
)
def test_a_write_that_would_be_cut_or_ignored_is_refused(project, values, message):
    with pytest.raises(InputError, match=message):
        twin.run(twin.load(project(STROBED, STREAMS + STROBE), values))


def test_a_file_that_names_no_registers_is_refused():
    with pytest.raises(InputError, match=r"Did you mean 'kf_modulator\.v'"):
        registers.addresses("kf_modulator")
