// The dense hidden layer. Every unit adds PIXELS weighted inputs in each cycle.
//
// No weight is stored. A shift register's stream has a field for each input and unit, and the
// register leaps over all of a cycle's fields at once. With one bit in a field the weights are +1
// and -1, and a unit only picks the sum or the difference of two inputs, which all units share.
module splr_dense #(
    parameter UNITS = 4,
    parameter PIXELS = 2,
    parameter INPUT_BITS = 8,
    parameter FIELD_BITS = 1,
    parameter SUM_BITS = 19,
    // 127 times a power of two, whose 64 / 127 hold a cycle's fields.
    parameter REGISTER_BITS = 127,
    parameter [REGISTER_BITS-1:0] SEED = 1,
    // Each unit's sum starts at minus its threshold.
    parameter [UNITS*SUM_BITS-1:0] STARTS = 0
) (
    input  wire                     clk,
    input  wire                     reset,
    input  wire [16*INPUT_BITS-1:0] pixels,
    input  wire                     final_beat,
    input  wire                     in_valid,
    output wire                     in_ready,
    output reg  [UNITS-1:0]         bits,
    output reg                      out_valid,
    input  wire                     taken
);
    localparam STEPS = 16 / PIXELS;
    localparam GROUP_BITS = PIXELS * INPUT_BITS;
    localparam MOVE = PIXELS * UNITS * FIELD_BITS;
    localparam PAIRED = FIELD_BITS == 1;
    localparam TERMS = PAIRED ? PIXELS / 2 : PIXELS;

    // A frame may not finish while the bits of the one before are still owed to the read-out.
    reg  owed;
    wire last_step;
    wire [$clog2(STEPS)-1:0] step;
    wire finishes = final_beat && last_step;
    wire moves = in_valid && !(finishes && owed);
    assign in_ready = moves && last_step;

    splr_counter #(.COUNT(STEPS)) steps (
        .clk(clk), .reset(reset), .advance(moves), .value(step), .last(last_step)
    );

    wire [GROUP_BITS-1:0] groups [0:STEPS-1];
    genvar n, unit;
    generate
        for (n = 0; n < STEPS; n = n + 1) begin : split
            assign groups[n] = pixels[n*GROUP_BITS +: GROUP_BITS];
        end
    endgenerate

    // In a gap the inputs are zero, so the sums need no enable.
    reg [GROUP_BITS-1:0] group;
    reg [1:0] finishing;
    (* max_fanout = 256 *) reg [1:0] moving;
    (* max_fanout = 256 *) reg restarts;
    reg [REGISTER_BITS-1:0] stream;
    // The stream of x^127 + x^63 + 1 also obeys that polynomial's square, and so on.
    wire [MOVE-1:0] fresh = stream[0 +: MOVE] ^ stream[REGISTER_BITS / 127 * 63 +: MOVE];

    always @(posedge clk) begin
        group     <= moves && !reset ? groups[step] : {GROUP_BITS{1'b0}};
        moving    <= {moving[0], moves};
        finishing <= {finishing[0], moves && finishes};
        restarts  <= reset || finishing[0];
        if (moving[1]) stream <= {fresh, stream[REGISTER_BITS-1:MOVE]};
        if (restarts) stream <= SEED;
        if (moves && finishes) owed <= 1'b1;
        if (finishing[1]) out_valid <= 1'b1;
        if (reset || taken) {owed, out_valid} <= 2'b00;
        if (reset) {moving, finishing} <= 4'b0000;
    end

    generate
        for (n = 0; n < TERMS; n = n + 1) begin : shared
            if (PAIRED) begin : pair
                wire [INPUT_BITS+1:0] a = {2'b00, group[2*n*INPUT_BITS +: INPUT_BITS]};
                wire [INPUT_BITS+1:0] b = {2'b00, group[(2*n+1)*INPUT_BITS +: INPUT_BITS]};
                (* max_fanout = 256 *) reg [INPUT_BITS+1:0] sum, to_difference;
                // An XOR in place of a choice takes the same LUTs, and simulates without branches.
                always @(posedge clk) {sum, to_difference} <= {a + b, (a + b) ^ (a - b)};
            end else begin : single
                (* max_fanout = 256 *) reg signed [INPUT_BITS:0] level;
                always @(posedge clk) level <= {1'b0, group[n*INPUT_BITS +: INPUT_BITS]};
            end
        end

        for (unit = 0; unit < UNITS; unit = unit + 1) begin : units
            reg [SUM_BITS-1:0] sum;
            for (n = 0; n < TERMS; n = n + 1) begin : terms
                wire [SUM_BITS-1:0] so_far, total;
                if (n == 0) begin : first
                    assign so_far = sum;
                end else begin : later
                    assign so_far = terms[n-1].total;
                end
                if (PAIRED) begin : signs
                    wire negates = stream[2*n*UNITS + unit];
                    wire differs = negates ^ stream[(2*n+1)*UNITS + unit];
                    wire [INPUT_BITS+1:0] chosen = {(INPUT_BITS+2){negates}} ^ shared[n].pair.sum
                        ^ ({(INPUT_BITS+2){differs}} & shared[n].pair.to_difference);
                    // The lowest place only carries, which completes the negation.
                    wire unused_place;
                    assign {total, unused_place} = {so_far, 1'b1} +
                        {{(SUM_BITS-INPUT_BITS-2){chosen[INPUT_BITS+1]}}, chosen, negates};
                end else begin : products
                    wire signed [FIELD_BITS-1:0] weight =
                        stream[(n*UNITS + unit)*FIELD_BITS +: FIELD_BITS];
                    wire signed [SUM_BITS-1:0] product = weight * shared[n].single.level;
                    assign total = so_far + product;
                end
            end
            always @(posedge clk) begin
                sum <= restarts ? STARTS[unit*SUM_BITS +: SUM_BITS] : terms[TERMS-1].total;
                if (restarts) bits[unit] <= !terms[TERMS-1].total[SUM_BITS-1];
            end
        end
    endgenerate
endmodule
