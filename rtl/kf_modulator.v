`timescale 1ns / 1ps
`default_nettype none

// The fabric's controllers for the LLRF, which stand where the AI Engine does at kf_top's ports. It
// takes one float32 sample at a time, and answers every so-manyth with a record {second value, first
// value, sample, step}. The values are kf_proportional's action and level, or the two synthesisers'
// amplitude and phase. Latency 16 and interval 17 in either case.
module kf_modulator #(
    parameter DELAY_BITS = 10  // the longest delay is 2^DELAY_BITS actions
) (
    input  wire         aclk,
    input  wire         aresetn,
    input  wire [11:0]  s_axil_awaddr,
    input  wire         s_axil_awvalid,
    output wire         s_axil_awready,
    input  wire [31:0]  s_axil_wdata,
    input  wire [3:0]   s_axil_wstrb,
    input  wire         s_axil_wvalid,
    output wire         s_axil_wready,
    output wire [1:0]   s_axil_bresp,
    output wire         s_axil_bvalid,
    input  wire         s_axil_bready,
    input  wire [11:0]  s_axil_araddr,
    input  wire         s_axil_arvalid,
    output wire         s_axil_arready,
    output wire [31:0]  s_axil_rdata,
    output wire [1:0]   s_axil_rresp,
    output wire         s_axil_rvalid,
    input  wire         s_axil_rready,
    input  wire [31:0]  s_axis_tdata,
    input  wire         s_axis_tvalid,
    output wire         s_axis_tready,
    output wire [127:0] m_axis_tdata,
    output reg          m_axis_tvalid,
    input  wire         m_axis_tready
);
  // The byte address is four times the index. Change settings only while no data flows.
  localparam REG_SAMPLES_PER_ACTION = 0;    // 1 to 4096
  localparam REG_SYNTHESISE = 1;            // 1 for the synthesisers, 0 for the feedback
  localparam REG_POLES = 2;                 // low-pass poles, 0 to 4
  localparam REG_LOW_PASS = 3;              // their coefficient, with 24 fractional bits
  localparam REG_HIGH_PASS = 4;             // the baseline's
  localparam REG_DELAY_ACTIONS = 5;         // not 0: the baseline is the level so long ago
  localparam REG_GAIN_Q12 = 6;              // signed, with 12 fractional bits
  localparam REG_SLEW = 7;                  // the action's largest step; 2^15 is full scale
  localparam REG_AMPLITUDE_INCREMENT = 8;   // 2^32 is a whole period for each action
  localparam REG_AMPLITUDE_PEAK = 9;        // 2^15 is full scale
  localparam REG_PHASE_INCREMENT = 10;      // likewise
  localparam REG_PHASE_PEAK = 11;           // likewise
  localparam SETTINGS = 12;
  localparam REG_SATURATIONS = 12;          // actions that the feedback clipped
  localparam STATUSES = 1;

  localparam [4:0] LATENCY = 16;

  /* verilator lint_off UNUSEDSIGNAL */  // most registers have spare bits
  wire [32*SETTINGS-1:0] settings;
  /* verilator lint_on UNUSEDSIGNAL */
  wire [SETTINGS-1:0] unused_written;
  wire [32*(SETTINGS+STATUSES)-1:32*SETTINGS] statuses;

  kf_axil_registers #(.SETTINGS(SETTINGS), .STATUSES(STATUSES)) registers (
      .aclk(aclk), .aresetn(aresetn),
      .s_axil_awaddr(s_axil_awaddr), .s_axil_awvalid(s_axil_awvalid),
      .s_axil_awready(s_axil_awready), .s_axil_wdata(s_axil_wdata), .s_axil_wstrb(s_axil_wstrb),
      .s_axil_wvalid(s_axil_wvalid), .s_axil_wready(s_axil_wready), .s_axil_bresp(s_axil_bresp),
      .s_axil_bvalid(s_axil_bvalid), .s_axil_bready(s_axil_bready), .s_axil_araddr(s_axil_araddr),
      .s_axil_arvalid(s_axil_arvalid), .s_axil_arready(s_axil_arready),
      .s_axil_rdata(s_axil_rdata), .s_axil_rresp(s_axil_rresp), .s_axil_rvalid(s_axil_rvalid),
      .s_axil_rready(s_axil_rready), .settings(settings), .written(unused_written),
      .statuses(statuses));

  reg [4:0] cycle;
  reg [12:0] seen;
  reg [31:0] held_sample;
  reg due;

  wire takes = s_axis_tvalid && s_axis_tready;
  wire gives = m_axis_tvalid && m_axis_tready;
  wire completes = seen + 1'b1 >= settings[32*REG_SAMPLES_PER_ACTION+:13];
  wire finishes = due && cycle == LATENCY - 1'b1;

  assign s_axis_tready = cycle == 0 && !m_axis_tvalid;

  always @(posedge aclk)
    if (!aresetn) {cycle, seen, due, m_axis_tvalid} <= 0;
    else if (takes) begin
      {cycle, due, held_sample} <= {5'd1, completes, s_axis_tdata};
      seen <= completes ? 0 : seen + 1'b1;
    end else if (!s_axis_tready) begin
      if (cycle != 0) cycle <= cycle == LATENCY ? 0 : cycle + 1'b1;
      m_axis_tvalid <= finishes || m_axis_tvalid && !m_axis_tready;
    end

  // Each converter and synthesiser holds its last output, so the cycle count replaces handshakes.
  wire [63:0] feedback_values, synthesised_values;
  wire [35:0] level;
  wire [15:0] sample, action;
  wire [10:0] unused;
  wire saturated;
  wire synthesise = settings[32*REG_SYNTHESISE];

  assign m_axis_tdata[127:32] = {synthesise ? synthesised_values : feedback_values, held_sample};

  kf_float_to_fixed from_float (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(s_axis_tdata), .s_axis_tvalid(takes), .s_axis_tready(unused[0]),
      .m_axis_tdata(sample), .m_axis_tvalid(unused[1]), .m_axis_tready(1'b1),
      .fill(unused[3:2]), .saturated(unused[4]));

  kf_proportional #(.DELAY_BITS(DELAY_BITS)) feedback (
      .aclk(aclk), .aresetn(aresetn), .poles(settings[32*REG_POLES+:3]),
      .low_pass(settings[32*REG_LOW_PASS+:25]), .high_pass(settings[32*REG_HIGH_PASS+:25]),
      .delay_actions(settings[32*REG_DELAY_ACTIONS+:DELAY_BITS+1]),
      .gain_q12(settings[32*REG_GAIN_Q12+:24]), .slew(settings[32*REG_SLEW+:16]),
      .cycle(cycle), .due(due), .sample(sample), .level(level), .action(action),
      .saturated(saturated));

  kf_fixed_to_float action_to_float (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(action), .s_axis_tvalid(finishes), .s_axis_tready(unused[5]),
      .m_axis_tdata(feedback_values[31:0]), .m_axis_tvalid(unused[6]), .m_axis_tready(1'b1));

  kf_fixed_to_float #(.WIDTH(36), .FRACTION_BITS(35)) level_to_float (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(level), .s_axis_tvalid(finishes), .s_axis_tready(unused[7]),
      .m_axis_tdata(feedback_values[63:32]), .m_axis_tvalid(unused[8]), .m_axis_tready(1'b1));

  kf_dds amplitude_dds (
      .aclk(aclk), .aresetn(aresetn), .increment(settings[32*REG_AMPLITUDE_INCREMENT+:32]),
      .amplitude(settings[32*REG_AMPLITUDE_PEAK+:16]), .enable(synthesise && takes && completes),
      .m_axis_tdata(synthesised_values[31:0]), .m_axis_tvalid(unused[9]), .m_axis_tready(1'b1));

  kf_dds phase_dds (
      .aclk(aclk), .aresetn(aresetn), .increment(settings[32*REG_PHASE_INCREMENT+:32]),
      .amplitude(settings[32*REG_PHASE_PEAK+:16]), .enable(synthesise && takes && completes),
      .m_axis_tdata(synthesised_values[63:32]), .m_axis_tvalid(unused[10]), .m_axis_tready(1'b1));

  kf_event_counter
      steps (.clk(aclk), .resetn(aresetn), .happened(gives), .count(m_axis_tdata[31:0])),
      saturations (.clk(aclk), .resetn(aresetn), .happened(saturated),
                   .count(statuses[32*REG_SATURATIONS+:32]));
endmodule

`resetall
