`timescale 1fs / 1fs
`default_nettype none

// The Aurora cores and the fibre, and the taps from the packer to the bunch select.
module kf_bench_aurora #(
    parameter POINT  = 0,  // of the link's FIFO; the link and the bunch select follow
    parameter PLACES = 1024
) (
    input  wire         kapture_clk,
    input  wire         tx_clk,
    input  wire         tx_live,
    input  wire [63:0]  tx_edge,
    input  wire         rx_clk,
    input  wire [63:0]  rx_edge,
    input  wire [7:0]   bunch,
    output wire         lacks_frame,
    input  wire [255:0] m_axis_tx_tdata,
    input  wire         m_axis_tx_tvalid,
    output wire         m_axis_tx_tready,
    output wire [255:0] s_axis_rx_tdata,
    output wire         s_axis_rx_tvalid
);
  wire [255:0] arriving;
  wire arrives;
  wire [1:0] fate;
  assign lacks_frame = 0;

  // A beat is watched if its first quantum is of the watched bunch's group of four.
  wire tx_watched = m_axis_tx_tdata[55:50] == bunch[7:2], rx_watched = arriving[55:50] == bunch[7:2];

  kf_bench_stage #(.POINT(POINT + 1), .WIDTH(256), .PLACES(PLACES)) line (
      .in_clk(tx_clk), .in_live(tx_live), .in_edge(tx_edge), .in_data(m_axis_tx_tdata),
      .in_valid(m_axis_tx_tvalid), .in_watched(tx_watched), .in_ready(m_axis_tx_tready),
      .fate(fate), .fill(), .out_clk(rx_clk), .out_edge(rx_edge), .out_data(arriving),
      .out_valid(arrives), .out_ready(1'b1));

  kf_bench_impostors impostors (
      .clk(rx_clk), .bunch(bunch), .in_data(arriving), .in_valid(arrives), .in_watched(rx_watched),
      .out_data(s_axis_rx_tdata), .out_valid(s_axis_rx_tvalid));

  kf_bench_tap #(POINT, 256) fifo_tap (
      .clk(kapture_clk), .moves(kf_bench.dut.quanta_valid), .data(kf_bench.dut.quanta),
      .watched(kf_bench.dut.quanta[55:50] == bunch[7:2]), .fate({1'b0, kf_bench.dut.link_overflow}),
      .fill(32'(kf_bench.dut.link_fill)));
  kf_bench_tap #(POINT + 1, 256) line_tap (
      .clk(tx_clk), .moves(m_axis_tx_tvalid && m_axis_tx_tready && tx_watched), .data(m_axis_tx_tdata),
      .watched(1'b1), .fate(fate), .fill(0));
  kf_bench_tap #(POINT + 2, 256) select_tap (
      .clk(rx_clk), .moves(arrives && rx_watched), .data(arriving), .watched(1'b1), .fate(2'd0),
      .fill(0));
endmodule

`resetall
