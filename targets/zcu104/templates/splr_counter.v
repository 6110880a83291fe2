// Counts from 0 to COUNT - 1, and then starts again.
module splr_counter #(
    parameter COUNT = 2,
    parameter BITS = COUNT > 1 ? $clog2(COUNT) : 1
) (
    input  wire            clk,
    input  wire            reset,
    input  wire            advance,
    output reg  [BITS-1:0] value,
    output wire            last
);
    localparam [31:0] LAST = COUNT - 1;

    assign last = value == LAST[BITS-1:0];

    always @(posedge clk)
        if (reset || (advance && last)) value <= 0;
        else if (advance) value <= value + 1'b1;
endmodule
