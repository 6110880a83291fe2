# Synthesizes the decoder with its AXI4-Stream wrapper, and packs it as an IP. Written by orbitalc.
# build.tcl runs this in Vitis HLS. The project goes into the current directory.

set here [file dirname [info script]]
open_project -reset {{ project }}
set_top {{ top }}
add_files [file join $here {{ top }}.cpp] -cflags -std=c++14
add_files [file join $here firmware decoder.cpp] -cflags -std=c++14
open_solution -reset -flow_target vivado solution1
set_part {{ part }}
create_clock -period {{ "%.3f" % (1000 / clock_mhz) }} -name default
set_clock_uncertainty 27%
config_compile -name_max_length 80
csynth_design
export_design -format ip_catalog -vendor {{ vendor }} -library hls -version 1.0
exit
