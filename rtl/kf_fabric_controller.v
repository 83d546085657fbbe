`timescale 1ns / 1ps
`default_nettype none

// Lets a fixed-point core stand where the AI Engine does. It converts each sample for the core, and
// makes a record {action, sample, step} of each answer. The core gives one answer for each sample.
module kf_fabric_controller #(
    parameter SAMPLE_BITS = 16,
    parameter SAMPLE_FRACTION_BITS = 15,
    parameter ACTION_BITS = 16,
    parameter ACTION_FRACTION_BITS = 15,
    parameter MOST_UNANSWERED = 256
) (
    input  wire                   aclk,
    input  wire                   aresetn,
    input  wire [31:0]            s_axis_tdata,
    input  wire                   s_axis_tvalid,
    output wire                   s_axis_tready,
    output wire [SAMPLE_BITS-1:0] m_axis_core_tdata,
    output wire                   m_axis_core_tvalid,
    input  wire                   m_axis_core_tready,
    input  wire [ACTION_BITS-1:0] s_axis_core_tdata,
    input  wire                   s_axis_core_tvalid,
    output wire                   s_axis_core_tready,
    output wire [95:0]            m_axis_tdata,
    output wire                   m_axis_tvalid,
    input  wire                   m_axis_tready,
    output wire                   saturated  // the sample accepted now is at the core's full scale or beyond
);
  wire converter_ready, memory_ready, unused_memory_valid, unused_overflow;
  wire [1:0] unused_converter_fill;
  wire [$clog2(MOST_UNANSWERED+1)-1:0] unused_memory_fill;
  wire answered = m_axis_tvalid && m_axis_tready;

  assign s_axis_tready = converter_ready && memory_ready;

  kf_float_to_fixed #(.WIDTH(SAMPLE_BITS), .FRACTION_BITS(SAMPLE_FRACTION_BITS)) to_core (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(s_axis_tdata), .s_axis_tvalid(s_axis_tvalid && memory_ready),
      .s_axis_tready(converter_ready),
      .m_axis_tdata(m_axis_core_tdata), .m_axis_tvalid(m_axis_core_tvalid),
      .m_axis_tready(m_axis_core_tready), .fill(unused_converter_fill), .saturated(saturated));

  kf_axis_fifo #(.WIDTH(32), .DEPTH(MOST_UNANSWERED)) unanswered (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(s_axis_tdata), .s_axis_tvalid(s_axis_tvalid && converter_ready),
      .s_axis_tready(memory_ready),
      .m_axis_tdata(m_axis_tdata[63:32]), .m_axis_tvalid(unused_memory_valid),
      .m_axis_tready(answered), .fill(unused_memory_fill), .overflow(unused_overflow));

  kf_fixed_to_float #(.WIDTH(ACTION_BITS), .FRACTION_BITS(ACTION_FRACTION_BITS)) from_core (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(s_axis_core_tdata), .s_axis_tvalid(s_axis_core_tvalid),
      .s_axis_tready(s_axis_core_tready),
      .m_axis_tdata(m_axis_tdata[95:64]), .m_axis_tvalid(m_axis_tvalid),
      .m_axis_tready(m_axis_tready));

  kf_event_counter steps (
      .clk(aclk), .resetn(aresetn), .happened(answered), .count(m_axis_tdata[31:0]));
endmodule

`resetall
