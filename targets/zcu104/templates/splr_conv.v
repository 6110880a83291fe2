// The hidden layer for images: sparse filters, each ORed over blocks of POOL x POOL positions.
//
// A band holds the latest WINDOW rows. It is scanned from left to right, GROUP blocks in a cycle,
// while the next row arrives.
module splr_conv #(
    parameter ROWS = 28,
    parameter COLUMNS = 28,
    parameter CHANNELS = 1,
    parameter INPUT_BITS = 4,
    parameter FILTERS = 1,
    parameter WINDOW = 5,
    parameter TAPS = 4,
    parameter POOL = 4,
    parameter GROUP = 1,
    // 32 bits each. A filter adds its first TAPS / 2 places in the window, and subtracts the rest.
    parameter [32*FILTERS*TAPS-1:0] PLACES = 0,
    parameter [32*FILTERS-1:0] THRESHOLDS = 0,
    parameter DOWN = (ROWS - WINDOW + 1) / POOL,
    parameter ACROSS = (COLUMNS - WINDOW + 1) / POOL,
    parameter UNITS = DOWN * ACROSS * FILTERS
) (
    input  wire                     clk,
    input  wire                     reset,
    input  wire [16*INPUT_BITS-1:0] pixels,
    input  wire                     in_valid,
    output wire                     in_ready,
    output reg  [UNITS-1:0]         bits,
    output reg                      out_valid,
    input  wire                     taken
);
    localparam STEPS = ACROSS / GROUP;
    localparam BEATS = (COLUMNS * CHANNELS + 15) / 16;
    localparam BEAT_BITS = 16 * INPUT_BITS;
    localparam COLUMN_BITS = CHANNELS * INPUT_BITS;
    localparam LINE_BITS = (ACROSS * POOL + WINDOW - 1) * COLUMN_BITS;
    localparam SPAN_BITS = (GROUP * POOL + WINDOW - 1) * COLUMN_BITS;
    localparam HALF_BITS = INPUT_BITS + $clog2(TAPS / 2);
    localparam WORD = GROUP * FILTERS;
    localparam ROW_BITS = ROWS > 1 ? $clog2(ROWS) : 1;
    localparam [31:0] FIRST_USED = WINDOW - 1;
    localparam [31:0] FIRST_WRITING = WINDOW + POOL - 2;
    localparam [31:0] LAST_USED = WINDOW + DOWN * POOL - 2;

    // A frame may not write its bits while those of the one before are owed to the read-out.
    reg  owed, scanning, amid_used;
    wire last_beat, last_step, last_row, last_phase;
    wire [ROW_BITS-1:0] row;
    wire [(STEPS > 1 ? $clog2(STEPS) : 1)-1:0] step;
    wire [(POOL > 1 ? $clog2(POOL) : 1)-1:0] phase;
    wire [(BEATS > 1 ? $clog2(BEATS) : 1)-1:0] unused_beat;
    wire band_is_free = (!scanning || last_step) && !(owed && row == FIRST_WRITING[ROW_BITS-1:0]);
    assign in_ready = !last_beat || band_is_free;
    wire moves = in_valid && in_ready;
    wire new_row = moves && last_beat;
    wire is_used = amid_used || row == FIRST_USED[ROW_BITS-1:0];

    splr_counter #(.COUNT(BEATS)) beats (
        .clk(clk), .reset(reset), .advance(moves), .value(unused_beat), .last(last_beat)
    );
    splr_counter #(.COUNT(ROWS)) rows (
        .clk(clk), .reset(reset), .advance(new_row), .value(row), .last(last_row)
    );
    splr_counter #(.COUNT(POOL)) phases (
        .clk(clk), .reset(reset), .advance(new_row && is_used), .value(phase), .last(last_phase)
    );
    splr_counter #(.COUNT(STEPS)) steps (
        .clk(clk), .reset(reset), .advance(scanning), .value(step), .last(last_step)
    );

    // Each of these shifts in at the top, and drops what leaves at the bottom.
    reg  [BEATS*BEAT_BITS-1:0]  incoming;
    reg  [WINDOW*LINE_BITS-1:0] band;
    reg  [STEPS*WORD-1:0]       pooled;
    wire [BEATS*BEAT_BITS-1:0]  next_incoming;
    wire [WINDOW*LINE_BITS-1:0] next_band;
    wire [STEPS*WORD-1:0]       next_pooled;
    wire [UNITS-1:0]            next_bits;
    wire [BEAT_BITS-1:0]        unused_pixels;
    wire [LINE_BITS-1:0]        unused_line;
    wire [WORD-1:0]             above, unused_word, fired, merged;
    assign {next_incoming, unused_pixels} = {pixels, incoming};
    assign {next_band, unused_line}       = {next_incoming[LINE_BITS-1:0], band};
    assign {next_pooled, above}           = {merged, pooled};
    assign {next_bits, unused_word}       = {merged, bits};

    // What the scanned row means for pooling, and the same three stages later, when it has fired.
    reg row_opens, row_closes, row_ends;
    (* max_fanout = 256 *) reg [2:0] steps_on, opens, closes, ends;
    assign merged = fired | (opens[2] ? {WORD{1'b0}} : above);

    always @(posedge clk) begin
        if (moves) incoming <= next_incoming;
        if (last_step) scanning <= 1'b0;
        if (new_row) begin
            band       <= next_band;
            scanning   <= 1'b1;
            amid_used  <= is_used && row != LAST_USED[ROW_BITS-1:0];
            row_opens  <= phase == 0;
            row_closes <= is_used && last_phase;
            row_ends   <= last_row;
            if (last_row) owed <= 1'b1;
        end
        steps_on <= {steps_on[1:0], scanning};
        opens    <= {opens[1:0], row_opens};
        closes   <= {closes[1:0], scanning && row_closes};
        ends     <= {ends[1:0], scanning && row_ends && last_step};
        if (steps_on[2]) pooled <= next_pooled;
        if (closes[2]) bits <= next_bits;
        if (ends[2]) out_valid <= 1'b1;
        if (reset || taken) {owed, out_valid} <= 2'b00;
        if (reset) {scanning, amid_used, ends} <= 5'b00000;
    end

    genvar line, n, block, filter, column, tap;
    generate
        for (line = 0; line < WINDOW; line = line + 1) begin : lines
            wire [SPAN_BITS-1:0] spans [0:STEPS-1];
            for (n = 0; n < STEPS; n = n + 1) begin : split
                assign spans[n] = band[line*LINE_BITS + n*GROUP*POOL*COLUMN_BITS +: SPAN_BITS];
            end
            reg  [SPAN_BITS-1:0] span;
            wire unused_by_any_tap = ^span;
            always @(posedge clk) span <= spans[step];
        end

        for (block = 0; block < GROUP; block = block + 1) begin : blocks
            for (filter = 0; filter < FILTERS; filter = filter + 1) begin : filters
                localparam signed [HALF_BITS+1:0] THRESHOLD = THRESHOLDS[32*filter +: HALF_BITS+2];
                wire [POOL-1:0] reaches;
                for (column = 0; column < POOL; column = column + 1) begin : columns
                    for (tap = 0; tap < TAPS; tap = tap + 1) begin : taps
                        localparam PLACE = PLACES[32*(filter*TAPS+tap) +: 32];
                        localparam LINE = PLACE / (WINDOW * CHANNELS);
                        localparam AT = (block * POOL + column) * COLUMN_BITS
                            + PLACE % (WINDOW * CHANNELS) * INPUT_BITS;
                        wire [HALF_BITS:0] total;
                        wire [HALF_BITS:0] level =
                            {{(HALF_BITS-INPUT_BITS+1){1'b0}}, lines[LINE].span[AT +: INPUT_BITS]};
                        if (tap % (TAPS / 2) == 0) begin : first
                            assign total = level;
                        end else begin : later
                            assign total = taps[tap-1].total + level;
                        end
                    end
                    reg [HALF_BITS:0] added, subtracted;
                    always @(posedge clk)
                        {added, subtracted} <= {taps[TAPS/2-1].total, taps[TAPS-1].total};
                    wire signed [HALF_BITS+1:0] sum = {1'b0, added} - {1'b0, subtracted};
                    assign reaches[column] = sum >= THRESHOLD;
                end
                reg fires;
                always @(posedge clk) fires <= |reaches;
                assign fired[block*FILTERS+filter] = fires;
            end
        end
    endgenerate
endmodule
