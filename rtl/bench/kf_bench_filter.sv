`timescale 1fs / 1fs
`default_nettype none

// A decimator or an interpolator on the AI Engine: its timing here, and its arithmetic in Python,
// which is woken whenever another value becomes the next to leave.
module kf_bench_filter #(
    parameter POINT  = 0,
    parameter WIDTH  = 32,
    parameter PLACES = 1024
) (
    input  wire             clk,
    input  wire             live,
    input  wire [63:0]      next_edge,
    input  wire [WIDTH-1:0] in_data,
    input  wire             in_valid,
    output wire             in_ready,
    output wire             out_valid,
    input  wire             out_ready,
    output logic [31:0]     wakes = 0
);
  logic [63:0] group_items[0:0];
  logic [31:0] fill = 0, given = 0;
  wire [1:0] fate;
  wire open;

  // The stage holds each entry's items as one group.
  wire has_place = fill < groups.capacity;
  wire yields = in_valid && in_ready && fate == 0, gives = out_valid && out_ready;
  wire ends_group = given + 1 == group_items[0];
  assign in_ready = open && has_place;

  kf_bench_stage #(.POINT(POINT), .PLACES(PLACES)) groups (
      .in_clk(clk), .in_live(live), .in_edge(next_edge), .in_data(1'b0),
      .in_valid(in_valid && has_place), .in_watched(1'b1), .in_ready(open), .fate(fate), .fill(),
      .out_clk(clk), .out_edge(next_edge), .out_data(), .out_valid(out_valid),
      .out_ready(out_ready && ends_group));

  kf_bench_tap #(.POINT(POINT), .WIDTH(WIDTH), .LOGS_DATA(1)) tap (
      .clk(clk), .moves(in_valid && in_ready), .data(in_data), .watched(1'b1), .fate(fate),
      .fill(fill));

  always @(posedge clk)
    if (kf_bench.loading) begin
      $readmemh($sformatf("%0s/group%0d", kf_bench.folder, POINT), group_items);
      {fill, given} <= 0;
    end else if (yields || gives) begin
      fill <= fill + (yields ? group_items[0] : 0) - gives;
      if (gives) given <= ends_group ? 0 : given + 1;
      if (fill == 0 || gives && (fill > 1 || yields)) wakes <= wakes + 1;
    end
endmodule

`resetall
