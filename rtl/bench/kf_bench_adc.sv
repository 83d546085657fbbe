`timescale 1fs / 1fs
`default_nettype none

// The player: four bunches a clock, of which the watched one has the codes that Python supplied and
// the others are empty. It wakes Python only when it is about to run out of turns.
module kf_bench_adc #(
    parameter RING_TURNS = 8
) (
    input  wire                     clk,
    input  wire                     live,
    input  wire [63:0]              next_edge,
    input  wire [31:0]              supplied_turns,
    input  wire [48*RING_TURNS-1:0] ring,
    output wire [191:0]             tdata,
    output logic                    tuser = 0,
    output logic                    tvalid = 0,
    output logic [31:0]             wakes = 0
);
  localparam FIRST_EDGE = 0, BEATS_PER_TURN = 1, TURNS = 2, WATCHED_BUNCH = 3;
  localparam [47:0] EMPTY = {4{12'h800}};

  logic [63:0] setting[0:3];
  logic [31:0] turn = 0, beat = 0, shown_turn = 0;
  logic [3:0] shown_lane = 0;

  wire [47:0] codes = ring[48*(shown_turn%RING_TURNS)+:48];
  assign tdata = {
    shown_lane[3] ? codes : EMPTY, shown_lane[2] ? codes : EMPTY,
    shown_lane[1] ? codes : EMPTY, shown_lane[0] ? codes : EMPTY
  };

  always @(posedge clk)
    if (!live) begin
      if (kf_bench.loading) $readmemh($sformatf("%0s/adc", kf_bench.folder), setting);
      {turn, beat} = 0;
      tvalid <= 0;
    end else if (next_edge + 1 >= setting[FIRST_EDGE]) begin
      tvalid <= turn < setting[TURNS];
      tuser <= beat == 0;
      shown_lane <= 0;
      if (beat == setting[WATCHED_BUNCH] / 4) begin
        shown_lane <= 1 << setting[WATCHED_BUNCH] % 4;
        shown_turn <= turn;
        if (turn >= supplied_turns && kf_bench.running) begin
          $fwrite(kf_bench.log, "need %0d %b\n", $time - kf_bench.origin_fs, kf_bench.lacks_frame);
          wakes <= wakes + 1;
        end
      end
      beat += 1;
      if (beat == setting[BEATS_PER_TURN]) begin
        beat = 0;
        turn += 1;
      end
    end
endmodule

`resetall
