`timescale 1fs / 1fs
`default_nettype none

// Plays a block of beats from Python into a core on its own, and says when all of them are answered.
module kf_bench_player #(
    parameter FIELD = 0,  // the block's number and its length in beats; its data follow the settings
    parameter TABLE = 0,
    parameter WIDTH = 16,
    parameter DONE  = 0
) (
    input  wire              clk,
    output logic [WIDTH-1:0] data = 0,
    output logic             valid = 0,
    output wire              first,  // of a frame's beats
    output wire              last,
    output logic             turn_clock = 0,  // as each frame starts, and one period before the first
    input  wire              ready,
    input  wire              answer_valid,
    output logic             answer_ready = 1,
    output logic [31:0]      cycle = 0,
    output wire              lacks
);
  localparam WORDS = (WIDTH + 63) / 64;

  // `still` counts the clocks since anything moved. A block ends after `quiet` of them once all is answered,
  // and is given up after `patience`.
  logic [63:0] played = 0;
  logic [64*WORDS-1:0] padded;
  logic [31:0] at, data_at, frame_beats = 1, period, patience, quiet;
  logic [31:0] offered = 0, taken = 0, answered = 0, beat = 0, still = 0, since_frame = 0, dice = 1;
  logic waits, pauses, stalls, clears, offers, is_complete;

  assign first = valid && beat == 0, last = valid && beat + 1 == frame_beats;
  assign lacks = played == kf_bench.inbox[FIELD];

  always @(posedge clk)
    if (!kf_bench.started) begin
      at = kf_bench.inbox[TABLE];
      {data_at, period} = {kf_bench.inbox[at][31:0], kf_bench.inbox[at+1][31:0]};
      {patience, quiet} = {kf_bench.inbox[at+2][31:0], kf_bench.inbox[at+3][31:0]};
      frame_beats <= kf_bench.inbox[at+4];
      {waits, pauses, stalls, clears} = kf_bench.inbox[at+5][3:0];
    end else if (!lacks) begin
      cycle <= cycle + 1;
      still += 1;
      since_frame = cycle == 0 ? 0 : since_frame + 1;
      turn_clock <= cycle == 0;
      if (valid && ready) begin
        {taken, still} = {taken + 32'd1, 32'd0};
        beat <= last ? 0 : beat + 1;
      end
      if (answer_valid && answer_ready) {answered, still} = {answered + 32'd1, 32'd0};
      // A linear congruential generator. Ready changes on 30 % of the clocks, and a frame starts on 70 %.
      dice = dice * 1664525 + 1013904223;
      if (stalls && dice[31:24] < 77) answer_ready <= !answer_ready;
      if (!valid || ready) begin
        offers = offered < kf_bench.inbox[FIELD+1];
        if (offers && offered % frame_beats == 0)
          offers = cycle != 0 && since_frame >= period && (!waits || answered == taken && still >= 2) &&
              (!pauses || dice[23:16] < 180);
        valid <= offers;
        if (offers) begin
          if (offered % frame_beats == 0) begin
            since_frame = 0;
            turn_clock <= 1;
          end
          for (int word = 0; word < WORDS; word++)
            padded[64*word+:64] = kf_bench.inbox[data_at+WORDS*offered+word];
          data <= padded[WIDTH-1:0];
          offered += 1;
        end else if (clears) data <= 0;
      end
      is_complete = answered >= kf_bench.inbox[FIELD+1];
      if (answered > offered || (is_complete ? still >= quiet : still > patience + period)) begin
        kf_bench.report(DONE, 0, taken, valid && !ready);
        played <= played + 1;
        {offered, taken, answered, still} = 0;
      end
    end
endmodule

`resetall
