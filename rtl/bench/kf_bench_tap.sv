`timescale 1fs / 1fs
`default_nettype none
/* verilator tracing_off */

// The recorder: logs a line "point time fate fill data" for each watched item that passes a point.
// Other bunches' beats are logged only when they are dropped or set a new highest fill.
module kf_bench_tap #(
    parameter POINT = 0,
    parameter WIDTH = 32,
    parameter LOGS_DATA = 0
) (
    input wire             clk,
    input wire             moves,
    input wire [WIDTH-1:0] data,
    input wire             watched,
    input wire [1:0]       fate,  // 0 enters, 1 is dropped, 2 is discarded, 3 enters and yields nothing
    input wire [31:0]      fill   // before it enters
);
  localparam OTHER_BUNCH = 4, UNKNOWN_DATA = 8, UNKNOWN_HANDSHAKE = 9;

  logic [31:0] peak = 0;
  logic [3:0] outcome;
  wire acts = moves !== 0 || !kf_bench.aresetn;

  always @(posedge clk)
    if (acts) begin
      if (!kf_bench.running) peak = 0;
      else if (watched !== 0 || fate !== 0 || fill > peak || moves !== 1) begin
        outcome = watched ? fate : fate + OTHER_BUNCH;
        if (^{moves, fate} === 1'bx) outcome = UNKNOWN_HANDSHAKE;
        else if (^data === 1'bx) outcome = UNKNOWN_DATA;
        if (fill > peak) peak = fill;
        $fwrite(kf_bench.log, "%0d %0d %0d %0d %h\n", POINT, $time - kf_bench.origin_fs, outcome,
                fill, data[(LOGS_DATA ? WIDTH : 1)-1:0]);
      end
    end
endmodule

/* verilator tracing_on */
`resetall
