`timescale 1fs / 1fs
`default_nettype none

// In an episode, edge n is at origin + phase + floor(n * period), with a rational period. Between
// episodes the clock runs at 250 MHz, for the reset and the register writes.
module kf_bench_clock #(
    parameter NAME = ""
) (
    output logic        clk = 0,
    output logic        live = 0,      // the episode's edges have begun
    output logic [63:0] next_edge = 0  // its number
);
  localparam PHASE_FS = 0, WHOLE_FS = 1, REMAINDER = 2, DENOMINATOR = 3;
  localparam IDLE_HALF_PERIOD_FS = 2_000_000;

  logic [63:0] setting[0:3];
  logic [63:0] excess, period_fs;

  initial
    forever begin
      while (kf_bench.running !== 1) begin
        #IDLE_HALF_PERIOD_FS clk = 1;
        #IDLE_HALF_PERIOD_FS clk = 0;
      end
      $readmemh($sformatf("%0s/%0s", kf_bench.folder, NAME), setting);
      excess = 0;
      live   = 1;
      #(kf_bench.origin_fs + setting[PHASE_FS] - $time);
      while (kf_bench.running) begin
        period_fs = setting[WHOLE_FS];
        excess += setting[REMAINDER];
        if (excess >= setting[DENOMINATOR]) begin
          excess -= setting[DENOMINATOR];
          period_fs += 1;
        end
        clk = 1;
        #(period_fs / 2) clk = 0;
        #(period_fs - period_fs / 2);
      end
      live = 0;
    end

  always @(posedge clk) next_edge <= live ? next_edge + 1 : 0;
endmodule

`resetall
