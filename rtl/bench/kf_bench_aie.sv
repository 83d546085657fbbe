`timescale 1fs / 1fs
`default_nettype none

// The controller as a Python model: a chain of timing stages here, and its arithmetic there. Python
// is woken when an item enters the last stage that has a data function, and answers with a record.
module kf_bench_aie #(
    parameter POINT = 0,
    parameter STAGES = 1,
    parameter ANSWERING_STAGE = 0,
    parameter PLACES = 1024
) (
    input  wire         clk,
    input  wire         live,
    input  wire [63:0]  next_edge,
    input  wire [31:0]  sample,
    input  wire         sample_valid,
    output wire         sample_ready,
    input  wire [31:0]  uniform,
    input  wire         uniform_valid,
    output wire         uniform_ready,
    output wire         record_valid,
    input  wire         record_ready,
    output logic [31:0] delivered = 0,
    output logic [31:0] wakes = 0
);
  localparam DRAWS = 16;

  wire [STAGES:0] valid, ready;
  assign valid[0] = sample_valid;
  assign sample_ready = ready[0];
  assign record_valid = valid[STAGES];
  assign ready[STAGES] = record_ready;

  for (genvar number = 0; number < STAGES; number++) begin : stage
    wire [1:0] fate;
    wire [31:0] fill;
    kf_bench_stage #(.POINT(POINT + number), .PLACES(PLACES)) timing (
        .in_clk(clk), .in_live(live), .in_edge(next_edge), .in_data(1'b0), .in_valid(valid[number]),
        .in_watched(1'b1), .in_ready(ready[number]), .fate(fate), .fill(fill), .out_clk(clk),
        .out_edge(next_edge), .out_data(), .out_valid(valid[number+1]), .out_ready(ready[number+1]));
    kf_bench_tap #(.POINT(POINT + number), .LOGS_DATA(number == 0)) tap (
        .clk(clk), .moves(valid[number] && ready[number]), .data(number == 0 ? sample : 32'd0),
        .watched(1'b1), .fate(fate), .fill(fill));
  end

  wire asks = valid[ANSWERING_STAGE] && ready[ANSWERING_STAGE];
  wire delivers = record_valid && record_ready;
  wire acts = asks || delivers || kf_bench.loading;

  always @(posedge clk)
    if (acts) begin
      if (asks) wakes <= wakes + 1;
      if (delivers) delivered <= delivered + 1;
      if (kf_bench.loading) delivered <= 0;
    end

  // The noise is drawn ahead, as the stream's FIFOs do on the board.
  logic [63:0] wanted[0:0];
  logic [63:0] draws_left = 0;
  logic [32*DRAWS-1:0] draws;
  assign uniform_ready = draws_left != 0;

  always @(posedge clk)
    if (kf_bench.loading) begin
      $readmemh($sformatf("%0s/noise", kf_bench.folder), wanted);
      draws_left <= wanted[0] * DRAWS;
    end else if (uniform_valid && uniform_ready) begin
      draws = {draws[32*DRAWS-33:0], uniform};
      draws_left <= draws_left - 1;
      if (draws_left % DRAWS == 1) $fwrite(kf_bench.log, "noise %h\n", draws);
    end
endmodule

`resetall
