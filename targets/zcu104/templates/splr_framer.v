// Cuts the stream into frames of BEATS beats, and keeps the low bits of each byte.
// A frame that TLAST cuts short is filled with zeros, so that the next batch starts in step.
module splr_framer #(
    parameter BEATS = 49,
    parameter INPUT_BITS = 8,
    // If set, a frame whose last bit is 1 counts as short. A front end marks saturation so.
    parameter MARKED = 0
) (
    input  wire                     clk,
    input  wire                     reset,
    input  wire [127:0]             in_data,
    input  wire                     in_last,
    input  wire                     in_valid,
    output wire                     in_ready,
    output wire [16*INPUT_BITS-1:0] pixels,
    output wire                     final_beat,
    output wire                     out_valid,
    input  wire                     out_ready,
    // These describe the latest whole frame. A hidden layer holds only one.
    output reg                      ends_batch,
    output reg                      is_short
);
    reg  filling;
    wire moves = out_valid && out_ready;
    wire [(BEATS > 1 ? $clog2(BEATS) : 1)-1:0] unused_beat;

    splr_counter #(.COUNT(BEATS)) beats (
        .clk(clk), .reset(reset), .advance(moves), .value(unused_beat), .last(final_beat)
    );

    genvar n;
    generate
        for (n = 0; n < 16; n = n + 1) begin : pixel
            wire [7:0] level = filling ? 8'd0 : in_data[8*n +: 8] & (MARKED ? 8'h7F : 8'hFF);
            // A level above the highest counts as the highest.
            assign pixels[n*INPUT_BITS +: INPUT_BITS] =
                level[INPUT_BITS-1:0] | {INPUT_BITS{|(level >> INPUT_BITS)}};
        end
    endgenerate

    assign out_valid = filling || in_valid;
    assign in_ready  = !filling && out_ready;

    always @(posedge clk) begin
        if (moves) filling <= !final_beat && (filling || in_last);
        if (moves && final_beat) begin
            ends_batch <= filling || in_last;
            is_short   <= filling || (MARKED && in_data[127]);
        end
        if (reset) filling <= 1'b0;
    end
endmodule
