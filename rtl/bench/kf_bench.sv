`timescale 1fs / 1fs
`default_nettype none

`ifndef KF_BENCH_ACTUATOR
`define KF_BENCH_ACTUATOR kf_bench_dac
`endif

// kf_top with its clocks and the hard blocks around it. Events go to Python as lines of a log, and
// Python answers each "wake" with the bytes of `inbox`. twin/cosim/wiring.py numbers the points.
module kf_bench #(
    parameter SYNC_STAGES = 2,
    parameter LINK_FIFO_DEPTH = 16,
    parameter SELECT_FIFO_DEPTH = 8,
    parameter GATE_FIFO_DEPTH = 16,
    parameter SPY_FIFO_DEPTH = 64,
    parameter ACTUATOR_FIFO_DEPTH = 4,
    parameter RECORD_VALUES = 3,
    parameter ACTIONS = 1,
    parameter ACTUATOR_ACTIONS = 1,
    parameter PLACES = 1024,
    parameter CONTROLLER_STAGES = 1,
    parameter ANSWERING_STAGE = 0
);
  `include "kf_register_map.vh"
  localparam RECORD_BITS = 32 * RECORD_VALUES + 64, RING_TURNS = 8;
  localparam LINK_FIFO = 0, SELECT_FIFO = 3, SCALE = 4, GATE = 5;
  localparam GATE_FIFO = 6, SPY_FIFO = 7, DMA = 8, MEMORY = 9, ACTUATOR = 10, CONTROLLER = 100;
  localparam DECIMATOR = 99, DELTA = 199, INTERPOLATOR = 200;
  localparam [31:0] EPISODE_OVER = '1;

  /* verilator public_flat_rw_on */
  logic aresetn = 0, loading = 0, running = 0;
  logic [63:0] origin_fs = 0, trigger_edge = 0;
  logic [11:0] s_axil_awaddr = 0, s_axil_araddr = 0;
  logic [31:0] s_axil_wdata = 0;
  logic s_axil_awvalid = 0, s_axil_wvalid = 0, s_axil_arvalid = 0;
  /* verilator public_off */
  /* verilator public_flat_rd_on */
  wire aclk, aurora_reset_pb, s_axil_awready, s_axil_wready, s_axil_bvalid, s_axil_rvalid;
  wire [1:0] s_axil_bresp;
  wire [31:0] s_axil_rdata;
  /* verilator public_off */

  string folder, log_path, answers_path;
  integer log, answers;
  initial
    if ($value$plusargs("folder=%s", folder) && $value$plusargs("log=%s", log_path) &&
        $value$plusargs("answers=%s", answers_path)) begin
      log = $fopen(log_path, "w");
      answers = $fopen(answers_path, "rb");
    end

  wire kapture_clk, tx_clk, rx_clk, actuator_clk, kapture_live, tx_live, fabric_live, actuator_live;
  wire [63:0] kapture_edge, tx_edge, rx_edge, fabric_edge;

  kf_bench_clock #("kapture_clock") kapture_clock (kapture_clk, kapture_live, kapture_edge);
  kf_bench_clock #("tx_clock") tx_clock (tx_clk, tx_live, tx_edge);
  kf_bench_clock #("rx_clock") rx_clock (.clk(rx_clk), .live(), .next_edge(rx_edge));
  kf_bench_clock #("fabric_clock") fabric_clock (aclk, fabric_live, fabric_edge);
  kf_bench_clock #("actuator_clock") actuator_clock (
      .clk(actuator_clk), .live(actuator_live), .next_edge());

  wire [191:0] s_axis_adc_tdata;
  wire [255:0] m_axis_tx_tdata, s_axis_rx_tdata;
  wire [31:0] m_axis_sample_tdata, m_axis_noise_tdata;
  wire [RECORD_BITS-1:0] s_axis_record_tdata, m_axis_dma_tdata, stored_record;
  wire [7:0] tx_r_data, rx_w_data;
  wire tx_r_data_rdy, tx_r_rd, tx_r_valid, tx_r_sop, tx_r_eop, rx_w_wr, rx_w_sop, rx_w_eop, lacks_frame;
  wire [2:0] actuator_pins;
  wire s_axis_adc_tuser, s_axis_adc_tvalid, m_axis_tx_tvalid, m_axis_tx_tready, s_axis_rx_tvalid;
  wire m_axis_sample_tlast, m_axis_sample_tvalid, m_axis_sample_tready, m_axis_noise_tvalid;
  wire m_axis_noise_tready, s_axis_record_tvalid, s_axis_record_tready, m_axis_dma_tlast;
  wire m_axis_dma_tvalid, m_axis_dma_tready, actuator_frame, aurora_pma_init, stored;
  wire [32*ACTIONS-1:0] m_axis_action_tdata;
  wire [32*ACTUATOR_ACTIONS-1:0] s_axis_action_tdata;
  wire m_axis_action_tvalid, m_axis_action_tready, s_axis_action_tvalid, s_axis_action_tready;
  wire trigger = fabric_live && fabric_edge == trigger_edge;

  // The second that the far end needs to see the link go down is not simulated.
  kf_top #(
      .SYNC_STAGES(SYNC_STAGES), .LINK_FIFO_DEPTH(LINK_FIFO_DEPTH),
      .SELECT_FIFO_DEPTH(SELECT_FIFO_DEPTH), .GATE_FIFO_DEPTH(GATE_FIFO_DEPTH),
      .SPY_FIFO_DEPTH(SPY_FIFO_DEPTH), .ACTUATOR_FIFO_DEPTH(ACTUATOR_FIFO_DEPTH),
      .RECORD_VALUES(RECORD_VALUES), .ACTIONS(ACTIONS), .ACTUATOR_ACTIONS(ACTUATOR_ACTIONS),
      .PMA_INIT_CYCLES(128)
  ) dut (
      .*, .s_axil_wstrb(4'hf), .s_axil_bready(1'b1), .s_axil_rready(1'b1), .s_axil_arready(),
      .s_axil_rresp());

  // Python works beside the simulator, which waits for an answer only once it needs it.
  wire [31:0] adc_wakes, decimator_wakes, controller_wakes, delta_wakes, interpolator_wakes;
  wire [31:0] urgent_wakes = adc_wakes + decimator_wakes + delta_wakes + interpolator_wakes;
  wire lacks_record;
  logic [31:0] urgent_sent = 0, controller_sent = 0;
  logic [RECORD_BITS+48*RING_TURNS+255:0] inbox = 0, received;
  logic [RECORD_BITS-1:0] records[0:PLACES-1];
  logic bell = 0, owed = 0;
  wire asks = urgent_wakes != urgent_sent || controller_wakes != controller_sent;

  // One femtosecond later, every line of the asking edge is in the log.
  initial
    forever begin
      wait (running && (asks || owed && lacks_record));
      #1 bell = !bell;
      #1;
    end

  // Reading here, and not through cocotb, keeps the simulator's own Python out of the episode.
  task automatic collect;
    if ($fread(received, answers) != $bits(received) / 8) $finish;
    else if (received[31:0] == EPISODE_OVER) begin
      running <= 0;
      $fflush();  // for what a user's HDL has printed
    end else begin
      inbox <= received;
      records[(received[63:32]-1)%PLACES] <= received[256+48*RING_TURNS+:RECORD_BITS];
    end
  endtask

  always @(posedge loading, posedge bell, negedge bell) begin
    if (loading) inbox <= 0;
    else if (running) begin
      if (owed) collect;
      if (asks) begin
        $fwrite(log, "wake\n");
        $fflush(log);
        if (urgent_wakes != urgent_sent || lacks_record) collect;
      end
    end
    owed <= !loading && asks && urgent_wakes == urgent_sent && !lacks_record;
    {urgent_sent, controller_sent} <= {urgent_wakes, controller_wakes};
  end

  kf_bench_adc #(.RING_TURNS(RING_TURNS)) adc (
      .clk(kapture_clk), .live(kapture_live), .next_edge(kapture_edge), .supplied_turns(inbox[31:0]),
      .ring(inbox[256+:48*RING_TURNS]), .tdata(s_axis_adc_tdata), .tuser(s_axis_adc_tuser),
      .tvalid(s_axis_adc_tvalid), .wakes(adc_wakes));

  `KF_BENCH_LINK #(LINK_FIFO, PLACES) link (.*, .bunch(dut.settings[32*REG_BUNCH+:8]));

  wire [31:0] sample;
  wire sample_valid, sample_ready;

`ifdef KF_DECIMATOR
  assign sample = inbox[64+:32];
  kf_bench_filter #(DECIMATOR, 32, PLACES) decimator (
      aclk, fabric_live, fabric_edge, m_axis_sample_tdata, m_axis_sample_tvalid, m_axis_sample_tready,
      sample_valid, sample_ready, decimator_wakes);
`else
  assign sample = m_axis_sample_tdata, sample_valid = m_axis_sample_tvalid;
  assign m_axis_sample_tready = sample_ready, decimator_wakes = 0;
`endif

  wire [32*ACTIONS-1:0] action;
  wire action_valid, action_ready;

`ifdef KF_DELTA
  assign action = inbox[128+:32*ACTIONS];
  kf_bench_filter #(DELTA, 32 * ACTIONS, PLACES) delta (
      aclk, fabric_live, fabric_edge, m_axis_action_tdata, m_axis_action_tvalid, m_axis_action_tready,
      action_valid, action_ready, delta_wakes);
`else
  assign action = m_axis_action_tdata, action_valid = m_axis_action_tvalid;
  assign m_axis_action_tready = action_ready, delta_wakes = 0;
`endif

`ifdef KF_INTERPOLATOR
  assign s_axis_action_tdata = inbox[192+:32];
  kf_bench_filter #(INTERPOLATOR, 32 * ACTIONS, PLACES) interpolator (
      aclk, fabric_live, fabric_edge, action, action_valid, action_ready,
      s_axis_action_tvalid, s_axis_action_tready, interpolator_wakes);
`else
  assign s_axis_action_tdata = action, s_axis_action_tvalid = action_valid;
  assign action_ready = s_axis_action_tready, interpolator_wakes = 0;
`endif

`ifdef KF_BENCH_CONTROLLER
  assign {controller_wakes, lacks_record, m_axis_noise_tready} = 0;
  `KF_BENCH_CONTROLLER #(.POINT(CONTROLLER)) controller (
      .aclk(aclk), .aresetn(aresetn), .sample(sample),
      .sample_valid(sample_valid), .sample_ready(sample_ready),
      .record(s_axis_record_tdata), .record_valid(s_axis_record_tvalid),
      .record_ready(s_axis_record_tready));
`else
  wire [31:0] delivered;
  assign s_axis_record_tdata = records[delivered%PLACES];
  assign lacks_record = s_axis_record_tvalid && delivered == inbox[63:32];

  kf_bench_aie #(CONTROLLER, CONTROLLER_STAGES, ANSWERING_STAGE, PLACES) controller (
      .clk(aclk), .live(fabric_live), .next_edge(fabric_edge), .sample(sample),
      .sample_valid(sample_valid), .sample_ready(sample_ready),
      .uniform(m_axis_noise_tdata), .uniform_valid(m_axis_noise_tvalid),
      .uniform_ready(m_axis_noise_tready), .delivered(delivered),
      .record_valid(s_axis_record_tvalid), .record_ready(s_axis_record_tready),
      .wakes(controller_wakes));
`endif

  wire [1:0] dma_fate;

  kf_bench_stage #(.POINT(DMA), .WIDTH(RECORD_BITS), .PLACES(PLACES)) dma (
      .in_clk(aclk), .in_live(fabric_live), .in_edge(fabric_edge), .in_data(m_axis_dma_tdata),
      .in_valid(m_axis_dma_tvalid), .in_watched(1'b1), .in_ready(m_axis_dma_tready),
      .fate(dma_fate), .fill(), .out_clk(aclk), .out_edge(fabric_edge), .out_data(stored_record),
      .out_valid(stored), .out_ready(1'b1));

  `KF_BENCH_ACTUATOR #(.POINT(ACTUATOR)) actuator (
      .aclk(aclk), .clk(actuator_clk), .live(actuator_live), .pins(actuator_pins),
      .frame(actuator_frame));

  // Each tap's ports: clock, moves, data, watched, fate, fill.
  kf_bench_tap #(SELECT_FIFO, 12) select_fifo_tap (
      rx_clk, dut.selected_valid, dut.selected, 1'b1, {1'b0, dut.select_overflow},
      32'(dut.select_fill));
  kf_bench_tap #(SCALE, 12) scale_tap (aclk, dut.code_valid && dut.code_ready, dut.code, 1'b1, 2'd0, 0);
  kf_bench_tap #(GATE, 32) gate_tap (
      aclk, dut.sample_valid && dut.sample_ready, dut.sample, 1'b1, {!dut.gate_open, 1'b0}, 0);
  kf_bench_tap #(GATE_FIFO, 33, 1) gate_fifo_tap (
      aclk, dut.gated_valid, {dut.gated_last, dut.gated}, 1'b1, {1'b0, dut.gate_overflow},
      32'(dut.gate_fill));
  kf_bench_tap #(SPY_FIFO, RECORD_BITS, 1) spy_fifo_tap (
      aclk, s_axis_record_tvalid && s_axis_record_tready, s_axis_record_tdata, 1'b1,
      {1'b0, dut.spy_overflow}, 32'(dut.spy_fill));
  kf_bench_tap #(DMA, 1, 1) dma_tap (
      aclk, m_axis_dma_tvalid && m_axis_dma_tready, m_axis_dma_tlast, 1'b1, dma_fate, 0);
  kf_bench_tap #(MEMORY, RECORD_BITS, 1) memory_tap (aclk, stored, stored_record, 1'b1, 2'd0, 0);
endmodule

`resetall
