`timescale 1ns / 1ps
`default_nettype none

// Packs KAPTURE's samples into 64-bit quanta (Scomparin 2025, section 4.1), four to a beat.
// A quantum is {type, bunch, channel 3, 2, 1, 0}: type 1 is data, and an unused one is all zero.
// The earliest bunch is in the low bits. Latency 1; the ADCs cannot wait, so there is no ready.
module kf_quanta_packer (
    input  wire         aclk,           // a quarter of the RF frequency
    input  wire         aresetn,
    input  wire [8:0]   bunches,        // bunches 0 to bunches - 1 are streamed; at most 256
    input  wire [191:0] s_axis_tdata,   // four bunches of four 12-bit codes
    input  wire         s_axis_tuser,   // this beat starts with bunch 0
    input  wire         s_axis_tvalid,
    output reg  [255:0] m_axis_tdata,
    output reg          m_axis_tvalid
);
  localparam [7:0] KAPTURE_DATA = 8'd1;
  localparam [8:0] BEYOND = 9'd256;

  reg  [8:0] next_bunch;
  wire [8:0] bunch = s_axis_tuser ? 9'd0 : next_bunch;
  wire       wanted = s_axis_tvalid && bunch < bunches;
  integer lane;

  always @(posedge aclk) begin
    m_axis_tvalid <= aresetn && wanted;
    if (!aresetn) next_bunch <= BEYOND;
    else if (wanted) begin
      next_bunch <= bunch + 9'd4;
      for (lane = 0; lane < 4; lane = lane + 1)
        m_axis_tdata[64*lane+:64] <= bunch + lane[8:0] < bunches ?
            {KAPTURE_DATA, bunch[7:0] + lane[7:0], s_axis_tdata[48*lane+:48]} : 64'd0;
    end
  end
endmodule

`resetall
