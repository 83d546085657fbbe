`timescale 1fs / 1fs
`default_nettype none

// Two gigabit MACs and what lies between them, and the taps from the splitter to the bunch select.
module kf_bench_ethernet #(
    parameter POINT  = 0,  // of the link's FIFO; the link and the bunch select follow
    parameter PLACES = 1024
) (
    input  wire        kapture_clk,
    input  wire        tx_clk,
    input  wire        tx_live,
    input  wire [63:0] tx_edge,
    input  wire        rx_clk,
    input  wire [63:0] rx_edge,
    input  wire [7:0]  bunch,
    output wire        lacks_frame,  // what the FIFO holds cannot leave until more comes
    input  wire        tx_r_data_rdy,
    output wire        tx_r_rd,
    input  wire [7:0]  tx_r_data,
    input  wire        tx_r_valid,
    input  wire        tx_r_sop,
    input  wire        tx_r_eop,
    output wire        rx_w_wr,
    output wire [7:0]  rx_w_data,
    output wire        rx_w_sop,
    output wire        rx_w_eop
);
  localparam PREAMBLE_BYTES = 8, CHECKSUM_AND_GAP_BYTES = 16;

  logic [4:0] until_free = 0;
  logic sending = 0;
  wire ends = tx_r_valid && tx_r_eop;
  assign tx_r_rd = sending && until_free == 0 && !ends;
  assign lacks_frame = kf_bench.dut.link_fill < `KF_ETHERNET_FRAME_QUANTA && kf_bench.dut.transmitter.taken == 0;

  always @(posedge tx_clk)
    if (!tx_live) {sending, until_free} <= 0;
    else if (until_free != 0) until_free <= until_free - 1;
    else if (ends) {sending, until_free} <= {1'b0, 5'(CHECKSUM_AND_GAP_BYTES - 2)};
    else if (!sending && tx_r_data_rdy) {sending, until_free} <= {1'b1, 5'(PREAMBLE_BYTES)};

  kf_bench_stage #(.POINT(POINT + 1), .WIDTH(10), .PLACES(PLACES)) line (
      .in_clk(tx_clk), .in_live(tx_live), .in_edge(tx_edge), .in_data({tx_r_sop, tx_r_eop, tx_r_data}),
      .in_valid(tx_r_valid), .in_watched(1'b0), .in_ready(), .fate(), .fill(), .out_clk(rx_clk),
      .out_edge(rx_edge), .out_data({rx_w_sop, rx_w_eop, rx_w_data}), .out_valid(rx_w_wr),
      .out_ready(1'b1));

  always @(posedge kapture_clk)
    if (kf_bench.running && kf_bench.dut.transmitter.completes)
      $fwrite(kf_bench.log, "frame %0d\n", $time - kf_bench.origin_fs);

  wire [63:0] offered = kf_bench.dut.quantum, taken = kf_bench.dut.transmitter.crossed;
  wire [63:0] received = kf_bench.dut.received[63:0];

  kf_bench_tap #(POINT, 64) fifo_tap (
      .clk(kapture_clk), .moves(kf_bench.dut.link_offered), .data(offered),
      .watched(offered[55:48] == bunch), .fate({1'b0, kf_bench.dut.link_overflow}),
      .fill(32'(kf_bench.dut.link_fill)));
  kf_bench_tap #(POINT + 1, 64) line_tap (
      .clk(tx_clk), .moves(kf_bench.dut.transmitter.takes && taken[55:48] == bunch), .data(taken),
      .watched(1'b1), .fate(2'd0), .fill(0));
  kf_bench_tap #(POINT + 2, 64) select_tap (
      .clk(rx_clk), .moves(kf_bench.dut.received_valid && received[55:48] == bunch), .data(received),
      .watched(1'b1), .fate(2'd0), .fill(0));
endmodule

`resetall
