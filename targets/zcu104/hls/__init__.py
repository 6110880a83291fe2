"""Convolutional decoders in fixed point, through hls4ml and Vitis HLS."""
