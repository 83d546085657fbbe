`timescale 1ns / 1ps
`default_nettype none

// From a float32 action of full scale 1 to the pins of the AD5541A. Another actuator with these
// parameters and ports can take its place in kf_top: define KF_ACTUATOR as its name.
module kf_dac_path #(
    parameter FIFO_DEPTH  = 4,
    parameter SYNC_STAGES = 2
) (
    input  wire        aclk,
    input  wire        aresetn,
    input  wire [31:0] s_axis_tdata,
    input  wire        s_axis_tvalid,
    output wire        s_axis_tready,
    output wire        saturated,
    input  wire        actuator_clk,
    input  wire        actuator_resetn,
    input  wire        frame,
    output wire [2:0]  pins  // {sclk, cs_n, din}
);
  wire [15:0] level, code;
  wire level_valid, level_ready, code_valid, code_ready, unused_overflow;
  wire [1:0] unused_encoder_fill;
  wire [$clog2(FIFO_DEPTH):0] unused_crossing_fill;

  kf_float_to_fixed #(.WIDTH(16), .FRACTION_BITS(15)) encoder (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(s_axis_tdata), .s_axis_tvalid(s_axis_tvalid), .s_axis_tready(s_axis_tready),
      .m_axis_tdata(level), .m_axis_tvalid(level_valid), .m_axis_tready(level_ready),
      .fill(unused_encoder_fill), .saturated(saturated));

  // The DAC takes offset binary.
  kf_axis_async_fifo #(.WIDTH(16), .DEPTH(FIFO_DEPTH), .SYNC_STAGES(SYNC_STAGES)) crossing (
      .s_aclk(aclk), .s_aresetn(aresetn),
      .s_axis_tdata(level ^ 16'h8000), .s_axis_tvalid(level_valid), .s_axis_tready(level_ready),
      .fill(unused_crossing_fill), .overflow(unused_overflow),
      .m_aclk(actuator_clk), .m_aresetn(actuator_resetn),
      .m_axis_tdata(code), .m_axis_tvalid(code_valid), .m_axis_tready(code_ready));

  kf_ad5541a_transmitter transmitter (
      .aclk(actuator_clk), .aresetn(actuator_resetn), .frame(frame),
      .s_axis_tdata(code), .s_axis_tvalid(code_valid), .s_axis_tready(code_ready),
      .sclk(pins[2]), .cs_n(pins[1]), .din(pins[0]));
endmodule

`resetall
