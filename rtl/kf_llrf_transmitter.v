`timescale 1ns / 1ps
`default_nettype none

// Answers each toggle of the LLRF's READY with one serial word (Scomparin 2025, section 6.1.3): a
// start bit, 11 bits of amplitude, 13 bits of phase and even parity, highest bit first.
// It takes a word SYNC_STAGES + 1 edges after the toggle. Without one, the line stays low.
module kf_llrf_transmitter #(
    parameter SYNC_STAGES = 2
) (
    input  wire        aclk,          // the bit clock, locked to the RF
    input  wire        aresetn,       // hold it for SYNC_STAGES + 1 cycles
    input  wire [23:0] s_axis_tdata,  // {amplitude, phase}, two's complement
    input  wire        s_axis_tvalid,
    output wire        s_axis_tready,
    input  wire        ready_toggle,  // at least 27 cycles apart
    output wire        line
);
  wire toggle;
  reg toggle_before;
  reg [25:0] shifter;

  kf_synchronizer #(.STAGES(SYNC_STAGES)) from_llrf (
      .clk(aclk), .foreign(ready_toggle), .settled(toggle));

  assign s_axis_tready = toggle != toggle_before;
  assign line = shifter[25];

  always @(posedge aclk) begin
    toggle_before <= toggle;
    if (!aresetn) shifter <= 0;
    else if (s_axis_tvalid && s_axis_tready) shifter <= {1'b1, s_axis_tdata, ^s_axis_tdata};
    else shifter <= shifter << 1;
  end
endmodule

`resetall
