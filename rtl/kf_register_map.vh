// The register map of kf_top: the byte address is four times the index. twin/cosim/registers.py
// reads this file, so it is the only copy. Change settings only while no data flows.
localparam REG_COMMAND = 0;               // write a 1 to a COMMAND_ bit to do it once
localparam REG_BUNCHES = 1;               // bunches streamed, from bunch 0 on; at most 256
localparam REG_BUNCH = 2;                 // the watched bunch
localparam REG_CHANNEL = 3;               // the watched channel
localparam REG_OFFSET_CODE = 4;           // the ADC code that becomes zero
localparam REG_GAIN_Q16 = 5;              // signed gain with 16 fractional bits
localparam REG_GATE_SAMPLES = 6;          // samples in an episode; 0 for no limit
localparam REG_GATE_USE_TRIGGER = 7;      // 1 to wait for the trigger
localparam REG_SPY_WORDS = 8;             // records in a recording
localparam REG_NOISE_STATE_LOW = 9;       // PCG32 state, bits 31 to 0
localparam REG_NOISE_STATE_HIGH = 10;     // PCG32 state, bits 63 to 32
localparam REG_NOISE_INCREMENT_LOW = 11;  // PCG32 increment, bits 31 to 0
localparam REG_NOISE_INCREMENT_HIGH = 12; // PCG32 increment, bits 63 to 32
localparam SETTINGS = 13;

// Read-only, and cleared by reset. Those of the link and select FIFOs come from other clock
// domains: read them while no data flows.
localparam REG_STATUS = 13;               // bit 0 gate open, bit 1 spy busy, bit 2 link in reset
localparam REG_LINK_DROPS = 14;           // beats lost before the transmitter
localparam REG_LINK_PEAK = 15;            // that FIFO's highest fill
localparam REG_SELECT_DROPS = 16;         // samples lost on the way into the fabric's clock
localparam REG_SELECT_PEAK = 17;          // that FIFO's highest fill
localparam REG_GATE_DROPS = 18;           // samples lost before the controller
localparam REG_GATE_PEAK = 19;            // that FIFO's highest fill
localparam REG_SPY_DROPS = 20;            // records lost before the DMA
localparam REG_SPY_PEAK = 21;             // that FIFO's highest fill
localparam REG_ACTUATOR_SATURATIONS = 22; // actions at the actuator's full scale or beyond
localparam STATUSES = 10;

localparam COMMAND_ARM_GATE = 0;
localparam COMMAND_STOP_GATE = 1;
localparam COMMAND_START_SPY = 2;
localparam COMMAND_SEED_NOISE = 3;
localparam COMMAND_RESTART_LINK = 4;
