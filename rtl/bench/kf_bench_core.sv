`timescale 1fs / 1fs
`default_nettype none

// A user's core as the controller. kf_user_core is generated, and gives it the standard ports.
// Another controller in logic brings a module like this one: define KF_BENCH_CONTROLLER as its name.
module kf_bench_core #(
    parameter POINT = 0,
    parameter SAMPLE_BITS = `KF_SAMPLE_BITS,
    parameter SAMPLE_FRACTION_BITS = `KF_SAMPLE_FRACTION_BITS,
    parameter ACTION_BITS = `KF_ACTION_BITS,
    parameter ACTION_FRACTION_BITS = `KF_ACTION_FRACTION_BITS
) (
    input  wire        aclk,
    input  wire        aresetn,
    input  wire [31:0] sample,
    input  wire        sample_valid,
    output wire        sample_ready,
    output wire [95:0] record,
    output wire        record_valid,
    input  wire        record_ready
);
  /* verilator public_flat_rw_on */
  logic [31:0] s_axil_awaddr = 0, s_axil_wdata = 0;
  logic s_axil_awvalid = 0, s_axil_wvalid = 0;
  wire s_axil_awready, s_axil_wready, s_axil_bvalid;
  wire [1:0] s_axil_bresp;
  wire [31:0] step = record[31:0];
  /* verilator public_off */

  wire [SAMPLE_BITS-1:0] s_axis_tdata;
  wire [ACTION_BITS-1:0] m_axis_tdata;
  wire s_axis_tvalid, s_axis_tready, m_axis_tvalid, m_axis_tready, saturated;

  kf_user_core user (.*);

  kf_fabric_controller #(
      .SAMPLE_BITS(SAMPLE_BITS), .SAMPLE_FRACTION_BITS(SAMPLE_FRACTION_BITS),
      .ACTION_BITS(ACTION_BITS), .ACTION_FRACTION_BITS(ACTION_FRACTION_BITS)
  ) adapter (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(sample), .s_axis_tvalid(sample_valid), .s_axis_tready(sample_ready),
      .m_axis_core_tdata(s_axis_tdata), .m_axis_core_tvalid(s_axis_tvalid),
      .m_axis_core_tready(s_axis_tready),
      .s_axis_core_tdata(m_axis_tdata), .s_axis_core_tvalid(m_axis_tvalid),
      .s_axis_core_tready(m_axis_tready),
      .m_axis_tdata(record), .m_axis_tvalid(record_valid), .m_axis_tready(record_ready),
      .saturated(saturated));

  kf_bench_tap #(.POINT(POINT), .WIDTH(33), .LOGS_DATA(1)) converter (
      .clk(aclk), .moves(sample_valid && sample_ready), .data({saturated, sample}), .watched(1'b1),
      .fate(2'd0), .fill(32'(adapter.unused_converter_fill)));
  kf_bench_tap #(.POINT(POINT + 1), .WIDTH(SAMPLE_BITS), .LOGS_DATA(1)) core_input (
      .clk(aclk), .moves(s_axis_tvalid && s_axis_tready), .data(s_axis_tdata), .watched(1'b1),
      .fate(2'd0), .fill(0));
  kf_bench_tap #(.POINT(POINT + 2), .WIDTH(ACTION_BITS), .LOGS_DATA(1)) core_output (
      .clk(aclk), .moves(m_axis_tvalid && m_axis_tready), .data(m_axis_tdata), .watched(1'b1),
      .fate(2'd0), .fill(0));

  localparam UNKNOWN_DATA = 8, UNKNOWN_HANDSHAKE = 9, WITHDRAWN = 10;  // fates, as a tap logs them
  logic stalled = 0;
  logic [ACTION_BITS-1:0] held;

  always @(posedge aclk) begin
    if (kf_bench.running && stalled && {m_axis_tvalid, m_axis_tdata} !== {1'b1, held})
      $fwrite(kf_bench.log, "%0d %0d %0d 0 0\n", POINT + 2, $time - kf_bench.origin_fs, WITHDRAWN);
    stalled <= m_axis_tvalid && !m_axis_tready;
    held <= m_axis_tdata;
  end

`ifdef VERILATOR
  // Two-state logic gives each X a random value. A second copy of the core gets other ones, so the
  // two part when an X reaches the output.
  wire [ACTION_BITS-1:0] shadow_data;
  wire shadow_valid;

  /* verilator tracing_off */
  kf_user_core shadow (
      .*, .s_axis_tready(), .m_axis_tdata(shadow_data), .m_axis_tvalid(shadow_valid),
      .s_axil_awready(), .s_axil_wready(), .s_axil_bvalid(), .s_axil_bresp());
  /* verilator tracing_on */

  always @(posedge aclk)
    if (kf_bench.running && (m_axis_tvalid != shadow_valid || m_axis_tvalid && m_axis_tdata != shadow_data))
      $fwrite(kf_bench.log, "%0d %0d %0d 0 0\n", POINT + 2, $time - kf_bench.origin_fs,
              m_axis_tvalid != shadow_valid ? UNKNOWN_HANDSHAKE : UNKNOWN_DATA);
`endif
endmodule

`resetall
