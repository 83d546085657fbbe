`timescale 1fs / 1fs
`default_nettype none
/* verilator tracing_off */

// In an episode, edge n is at origin + phase + floor(n * period), with a rational period. Between
// episodes the clock runs at 250 MHz, for the reset and the register writes.
//
// With +pulsed it falls in the instant in which it rose, which halves the simulator's time steps.
// That suits logic that uses rising edges only, so it never applies to the actuator's clock.
module kf_bench_clock #(
    parameter NAME = ""
) (
    output wire         clk,
    output logic        live = 0,      // the episode's edges have begun
    output logic [63:0] next_edge = 0  // its number
);
  localparam PHASE_FS = 0, WHOLE_FS = 1, REMAINDER = 2, DENOMINATOR = 3;
  localparam IDLE_HALF_PERIOD_FS = 2_000_000;

  logic [63:0] setting[0:3];
  logic [63:0] excess, period_fs;
  logic pulsed, level = 0, pulses = 0, pulses_seen = 0;

  assign clk = level || pulses != pulses_seen;

  initial begin
    pulsed = $test$plusargs("pulsed") && NAME != "actuator_clock";
    forever begin
      while (kf_bench.running !== 1) begin
        #IDLE_HALF_PERIOD_FS level = 1;
        #IDLE_HALF_PERIOD_FS level = 0;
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
        if (pulsed) begin
          pulses = !pulses;
          #period_fs;
        end else begin
          level = 1;
          #(period_fs / 2) level = 0;
          #(period_fs - period_fs / 2);
        end
      end
      live = 0;
    end
  end

  always @(posedge clk) begin
    next_edge   <= live ? next_edge + 1 : 0;
    pulses_seen <= pulses;
  end
endmodule

/* verilator tracing_on */
`resetall
