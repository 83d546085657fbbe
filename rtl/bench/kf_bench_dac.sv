`timescale 1fs / 1fs
`default_nettype none

// The AD5541A as seen at its pins, its frame marker, and the taps inside kf_dac_path. Another
// actuator brings a module like this one: define KF_BENCH_ACTUATOR as its name.
module kf_bench_dac #(
    parameter POINT = 0  // of its first stage; the others follow, then the latch
) (
    input  wire        aclk,
    input  wire        clk,
    input  wire        live,
    input  wire [2:0]  pins,
    output wire        frame
);
  localparam FRAME_CYCLES = 17, CODE_BITS = 16;

  logic [63:0] frame_phase[0:0];
  logic [4:0] until_frame = 1;
  assign frame = until_frame == 0;

  always @(posedge clk)
    if (live) until_frame <= frame ? FRAME_CYCLES - 1 : until_frame - 1;
    else if (kf_bench.loading) begin
      $readmemh($sformatf("%0s/actuator", kf_bench.folder), frame_phase);
      until_frame <= frame_phase[0];
    end

  wire sclk = pins[2], cs_n = pins[1], din = pins[0];
  logic [CODE_BITS-1:0] shifter = 0;
  logic [31:0] bits = 0, bits_before = 0;

  always @(posedge sclk)
    if (!cs_n) begin
      shifter <= {shifter[CODE_BITS-2:0], din};
      bits <= bits + 1;
    end

  always @(posedge cs_n) begin
    if (kf_bench.running && bits - bits_before != CODE_BITS)
      $fwrite(kf_bench.log, "broken %0d actuator_pins: chip select rose after %0d bits, not 16\n",
              $time - kf_bench.origin_fs, bits - bits_before);
    bits_before <= bits;
  end

  kf_bench_tap #(.POINT(POINT)) encoder (
      .clk(aclk), .moves(kf_bench.s_axis_action_tvalid && kf_bench.s_axis_action_tready),
      .data(kf_bench.dut.actuator.s_axis_tdata),
      .watched(1'b1), .fate(2'd0), .fill(32'(kf_bench.dut.actuator.unused_encoder_fill)));
  kf_bench_tap #(.POINT(POINT + 1), .WIDTH(16)) crossing (
      .clk(aclk), .moves(kf_bench.dut.actuator.level_valid && kf_bench.dut.actuator.level_ready),
      .data(kf_bench.dut.actuator.level), .watched(1'b1), .fate(2'd0),
      .fill(32'(kf_bench.dut.actuator.unused_crossing_fill)));
  kf_bench_tap #(.POINT(POINT + 2), .WIDTH(16)) transmitter (
      .clk(clk), .moves(kf_bench.dut.actuator.code_valid && kf_bench.dut.actuator.code_ready),
      .data(kf_bench.dut.actuator.code), .watched(1'b1), .fate(2'd0), .fill(0));
  kf_bench_tap #(.POINT(POINT + 3), .WIDTH(16), .LOGS_DATA(1)) latch (
      .clk(cs_n), .moves(1'b1), .data(shifter), .watched(1'b1), .fate(2'd0), .fill(0));
endmodule

`resetall
