`timescale 1ns / 1ps
`default_nettype none

// From float32 actions of full scale 1 to the LLRF's serial line. It takes the place of kf_dac_path
// in kf_top, and `frame` is then the LLRF's READY.
module kf_llrf_path #(
    parameter FIFO_DEPTH = 4,
    parameter SYNC_STAGES = 2,
    parameter ACTIONS = 1,      // 2: {phase, amplitude}
    parameter MOVES_PHASE = 0,  // 1: a single action is the phase, and not the amplitude
    parameter KEEP_EVERY = 1    // only the last of so many actions is sent
) (
    input  wire                  aclk,
    input  wire                  aresetn,
    input  wire [32*ACTIONS-1:0] s_axis_tdata,
    input  wire                  s_axis_tvalid,
    output wire                  s_axis_tready,
    output wire                  saturated,
    input  wire                  actuator_clk,
    input  wire                  actuator_resetn,
    input  wire                  frame,
    output wire [2:0]            pins  // the line is the lowest
);
  localparam [31:0] LAST = KEEP_EVERY - 1;
  localparam COUNT_BITS = $clog2(KEEP_EVERY + 1);

  reg [COUNT_BITS-1:0] skipped;
  wire keep = skipped == LAST[COUNT_BITS-1:0];

  always @(posedge aclk)
    if (!aresetn) skipped <= 0;
    else if (s_axis_tvalid && s_axis_tready) skipped <= keep ? 0 : skipped + 1'b1;

  wire [23:0] codes, word;
  wire codes_valid, codes_ready, word_valid, word_ready, amplitude_saturated, phase_saturated;
  wire unused_ready, unused_valid, unused_overflow;
  wire [1:0] unused_encoder_fill, unused_fill;
  wire [$clog2(FIFO_DEPTH):0] unused_crossing_fill;

  assign saturated = amplitude_saturated || phase_saturated;
  assign pins[2:1] = 2'b00;

  // The two encoders move in step, so one handshake serves both.
  kf_float_to_fixed #(.WIDTH(11), .FRACTION_BITS(10)) amplitude (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(ACTIONS == 2 || MOVES_PHASE == 0 ? s_axis_tdata[31:0] : 32'd0),
      .s_axis_tvalid(s_axis_tvalid && keep), .s_axis_tready(s_axis_tready),
      .m_axis_tdata(codes[23:13]), .m_axis_tvalid(codes_valid), .m_axis_tready(codes_ready),
      .fill(unused_encoder_fill), .saturated(amplitude_saturated));

  kf_float_to_fixed #(.WIDTH(13), .FRACTION_BITS(12)) phase (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(ACTIONS == 2 || MOVES_PHASE != 0 ? s_axis_tdata[32*ACTIONS-1-:32] : 32'd0),
      .s_axis_tvalid(s_axis_tvalid && keep), .s_axis_tready(unused_ready),
      .m_axis_tdata(codes[12:0]), .m_axis_tvalid(unused_valid), .m_axis_tready(codes_ready),
      .fill(unused_fill), .saturated(phase_saturated));

  kf_axis_async_fifo #(.WIDTH(24), .DEPTH(FIFO_DEPTH), .SYNC_STAGES(SYNC_STAGES)) crossing (
      .s_aclk(aclk), .s_aresetn(aresetn),
      .s_axis_tdata(codes), .s_axis_tvalid(codes_valid), .s_axis_tready(codes_ready),
      .fill(unused_crossing_fill), .overflow(unused_overflow),
      .m_aclk(actuator_clk), .m_aresetn(actuator_resetn),
      .m_axis_tdata(word), .m_axis_tvalid(word_valid), .m_axis_tready(word_ready));

  kf_llrf_transmitter #(.SYNC_STAGES(SYNC_STAGES)) transmitter (
      .aclk(actuator_clk), .aresetn(actuator_resetn),
      .s_axis_tdata(word), .s_axis_tvalid(word_valid), .s_axis_tready(word_ready),
      .ready_toggle(frame), .line(pins[0]));
endmodule

`resetall
