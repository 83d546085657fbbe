`timescale 1fs / 1fs
`default_nettype none

// KAPTURE's ADCs: four bunches a clock, of which the watched one has the codes that Python supplied and
// the others are empty. It asks for more only when it has run out of turns.
module kf_bench_adc #(
    parameter TABLE = 0,
    parameter FIELD = 0,  // the number of turns supplied, then a ring of their codes
    parameter POINT = 0,
    parameter RING_TURNS = 8
) (
    input  wire         clk,
    input  wire [63:0]  next_edge,
    input  wire         lacks_frame,  // what the link's FIFO holds cannot leave until more comes
    output wire [191:0] tdata,
    output logic        tuser = 0,
    output logic        tvalid = 0,
    output wire         lacks
);
  localparam [47:0] EMPTY = {4{12'h800}};

  logic [63:0] first_edge, beats_per_turn, turns, watched_bunch;
  logic [31:0] turn = 0, beat = 0, shown_turn = 0, table_at;
  logic [3:0] shown_lane = 0;

  wire [47:0] codes = kf_bench.inbox[FIELD+1+shown_turn%RING_TURNS][47:0];  // of the watched bunch

  assign lacks = shown_lane != 0 && shown_turn >= kf_bench.inbox[FIELD];
  assign tdata = {
    shown_lane[3] ? codes : EMPTY, shown_lane[2] ? codes : EMPTY,
    shown_lane[1] ? codes : EMPTY, shown_lane[0] ? codes : EMPTY
  };

  always @(posedge clk)
    if (!kf_bench.started) begin
      table_at = kf_bench.inbox[TABLE];
      {first_edge, beats_per_turn} = {kf_bench.inbox[table_at], kf_bench.inbox[table_at+1]};
      {turns, watched_bunch} = {kf_bench.inbox[table_at+2], kf_bench.inbox[table_at+3]};
    end else if (next_edge + 1 >= first_edge) begin
      tvalid <= turn < turns;
      tuser <= beat == 0;
      shown_lane <= 0;
      if (beat == watched_bunch / 4) begin
        shown_lane <= 1 << watched_bunch % 4;
        shown_turn <= turn;
        if (turn >= kf_bench.inbox[FIELD] && kf_bench.running) kf_bench.report(POINT, 0, turn, lacks_frame);
      end
      beat += 1;
      if (beat == beats_per_turn) begin
        beat = 0;
        turn += 1;
      end
    end
endmodule

`resetall
