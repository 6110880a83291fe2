// A queue of 2^DEPTH_BITS entries. While has_room is high, at least SPARE more will fit.
module splr_fifo #(
    parameter WIDTH = 8,
    parameter DEPTH_BITS = 5,
    parameter SPARE = 1
) (
    input  wire             clk,
    input  wire             reset,
    input  wire [WIDTH-1:0] in_data,
    input  wire             push,
    output wire             has_room,
    output wire [WIDTH-1:0] out_data,
    output wire             out_valid,
    input  wire             out_ready
);
    localparam [31:0] FULLEST = 2 ** DEPTH_BITS - SPARE;

    reg  [WIDTH-1:0]    entries [0:2**DEPTH_BITS-1];
    reg  [DEPTH_BITS:0] head, tail;
    wire [DEPTH_BITS:0] level = tail - head;

    assign has_room  = !reset && level <= FULLEST[DEPTH_BITS:0];
    assign out_valid = !reset && head != tail;
    assign out_data  = entries[head[DEPTH_BITS-1:0]];

    always @(posedge clk) begin
        if (push) begin
            entries[tail[DEPTH_BITS-1:0]] <= in_data;
            tail <= tail + 1'b1;
        end
        if (out_valid && out_ready) head <= head + 1'b1;
        if (reset) begin
            head <= 0;
            tail <= 0;
        end
    end
endmodule
