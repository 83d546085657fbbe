`timescale 1ns / 1ps
`default_nettype none

// Uniform single-precision numbers in [0, 1): the top 24 bits of each PCG32 draw, times 2^-24.
module kf_pcg32_uniform (
    input  wire        aclk,
    input  wire        aresetn,
    input  wire        load,  // pulse: restart from seed_state, discarding what was drawn ahead
    input  wire [63:0] seed_state,
    input  wire [63:0] increment,
    output wire [31:0] m_axis_tdata,
    output wire        m_axis_tvalid,
    input  wire        m_axis_tready
);
  wire [23:0] draw;
  wire [7:0] unused_low_bits;
  wire draw_valid, draw_ready;

  kf_pcg32 generator (
      .aclk(aclk), .aresetn(aresetn), .load(load), .seed_state(seed_state), .increment(increment),
      .m_axis_tdata({draw, unused_low_bits}), .m_axis_tvalid(draw_valid),
      .m_axis_tready(draw_ready));

  kf_fixed_to_float #(.WIDTH(25), .FRACTION_BITS(24)) convert (
      .aclk(aclk), .aresetn(aresetn && !load),
      .s_axis_tdata({1'b0, draw}), .s_axis_tvalid(draw_valid), .s_axis_tready(draw_ready),
      .m_axis_tdata(m_axis_tdata), .m_axis_tvalid(m_axis_tvalid), .m_axis_tready(m_axis_tready));
endmodule

`resetall
