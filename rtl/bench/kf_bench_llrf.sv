`timescale 1fs / 1fs
`default_nettype none

// The LLRF's receiver, errors on the line to it, and the taps inside kf_llrf_path.
module kf_bench_llrf #(
    parameter POINT = 0  // of its first stage; the others follow, then the latch
) (
    input  wire       aclk,
    input  wire       clk,
    input  wire       live,
    input  wire [2:0] pins,
    output wire       frame
);
  // Flips are pairs of a word's number and the bits to invert, and end in a word that never comes.
  localparam CYCLES_PER_WORD = 0, FLIPS = 1, MOST_SETTINGS = 1 << 16;

  logic [63:0] setting[0:MOST_SETTINGS-1];
  logic [63:0] words = 0, flip = FLIPS;
  logic [25:0] inverted = 0;

  wire takes = kf_bench.dut.actuator.word_valid && kf_bench.dut.actuator.word_ready;
  wire complete, parity_error;

  always @(posedge clk)
    if (!live) begin
      if (kf_bench.loading) $readmemh($sformatf("%0s/actuator", kf_bench.folder), setting);
      {words, inverted} <= 0;
      flip <= FLIPS;
    end else begin
      inverted <= inverted << 1;
      if (takes) words <= words + 1;
      if (takes && setting[flip] == words) begin
        inverted <= setting[flip+1];
        flip <= flip + 2;
      end
    end

  kf_llrf_receiver receiver (
      .aclk(clk), .aresetn(live), .cycles_per_word(setting[CYCLES_PER_WORD][19:0]),
      .ready_toggle(frame), .line(pins[0] ^ inverted[25]), .offsets(), .complete(complete),
      .parity_error(parity_error));

  kf_bench_tap #(.POINT(POINT), .WIDTH(1)) encoder (
      .clk(aclk), .moves(kf_bench.s_axis_action_tvalid && kf_bench.s_axis_action_tready),
      .data(^kf_bench.s_axis_action_tdata), .watched(1'b1),
      .fate(kf_bench.dut.actuator.keep ? 2'd0 : 2'd3),
      .fill(32'(kf_bench.dut.actuator.unused_encoder_fill)));
  kf_bench_tap #(.POINT(POINT + 1), .WIDTH(24)) crossing (
      .clk(aclk), .moves(kf_bench.dut.actuator.codes_valid && kf_bench.dut.actuator.codes_ready),
      .data(kf_bench.dut.actuator.codes), .watched(1'b1), .fate(2'd0),
      .fill(32'(kf_bench.dut.actuator.unused_crossing_fill)));
  kf_bench_tap #(.POINT(POINT + 2), .WIDTH(24)) transmitter (
      .clk(clk), .moves(takes), .data(kf_bench.dut.actuator.word), .watched(1'b1), .fate(2'd0),
      .fill(0));

  kf_bench_tap #(.POINT(POINT + 3), .WIDTH(25), .LOGS_DATA(1)) latch (
      .clk(clk), .moves(complete), .data({parity_error, receiver.next_offsets}), .watched(1'b1),
      .fate(2'd0), .fill(0));
endmodule

`resetall
