# Builds a PYNQ overlay for the ZCU104 around {{ core.top or "a decoder" }}. Written by orbitalc.
#
#     vivado -mode batch -source build.tcl

set top {{ core.top or '""' }}
set sources [list {{ core.sources | join(" ") }}]
set constraints {{ constraints_file }}
set inputs [dict create
{%- for stream in core.inputs %} {{ stream.name }} {{ stream.bits }}{% endfor %}]
set output {{ core.output.name }}
set output_bits {{ core.output.bits }}
set has_axi_lite {{ core.has_axi_lite | int }}
set has_decoder {{ core.has_decoder | int }}
set clock_mhz {{ clock_mhz }}
set jobs 4

set script [file normalize [info script]]
set folder [file dirname $script]
set build [file join $folder {{ build_folder }}]
set bitstream [file join $build {{ bitstream_file }}]
set handoff [file rootname $bitstream].hwh
set latest_run [file join $build {{ latest_run_file }}]

# A new folder each time, so that nothing in an earlier project is overwritten.
proc new_run_folder {build} {
    set number 1
    while {[file exists [file join $build run$number]]} {
        incr number
    }
    file mkdir [file join $build run$number]
    return [file join $build run$number]
}

# Vivado builds from these copies, so they record exactly what the reports describe.
proc copy_sources {folder names} {
    foreach name $names {
        file mkdir [file dirname sources/$name]
        set original [open [file join $folder $name] rb]
        set copy [open sources/$name wb]
        fcopy $original $copy
        close $original
        close $copy
    }
}

proc files_under {folder name} {
    if {![file isdirectory [file join $folder $name]]} {
        return [list $name]
    }
    set names [list]
    foreach child [glob -nocomplain -tails -directory [file join $folder $name] *] {
        lappend names {*}[files_under $folder $name/$child]
    }
    return $names
}

# vitis-run replaces vitis_hls from 2024.2. Its exit status does not always show a failure.
proc synthesize_decoder {} {
    set script sources/{{ hls_folder }}/{{ hls_script }}
    if {[auto_execok vitis_hls] ne ""} {
        set command [list {*}[auto_execok vitis_hls] -f $script]
    } elseif {[auto_execok vitis-run] ne ""} {
        set command [list {*}[auto_execok vitis-run] --mode hls --tcl $script]
    } else {
        error "Neither vitis_hls nor vitis-run is on the PATH. Source Vitis' settings64.sh first."
    }
    set failed [catch {exec {*}$command >@ stdout 2>@ stderr}]
    set ip [file normalize {{ hls_project }}/solution1/impl/ip]
    if {$failed || ![file exists $ip/component.xml]} {
        error "Vitis HLS failed. Its log is in [pwd]."
    }
    set_property ip_repo_paths [list $ip] [current_project]
    update_ip_catalog
}

proc open_board_project {sources constraints} {
    set boards [get_board_parts -quiet xilinx.com:zcu104:part0:*]
    if {![llength $boards]} {
        error "Vivado does not know the ZCU104. Install its board files and its device."
    }
    create_project overlay . -part {{ part }}
    set_property board_part [lindex [lsort -dictionary $boards] end] [current_project]
    # add_files splits its argument at spaces, and these relative paths have none.
    foreach name $sources {
        add_files -norecurse sources/$name
    }
    add_files -norecurse -fileset constrs_1 sources/$constraints
    update_compile_order -fileset sources_1
}

proc add_ip {cell ip {version *}} {
    set found [get_ipdefs -quiet xilinx.com:ip:$ip:$version]
    if {![llength $found]} {
        error "This Vivado has no IP xilinx.com:ip:$ip:$version."
    }
    create_bd_cell -type ip -vlnv [lindex [lsort -dictionary $found] end] $cell
}

proc configure {cell args} {
    set properties [list]
    foreach {name value} $args {
        lappend properties CONFIG.$name $value
    }
    set_property -dict $properties [get_bd_cells $cell]
}

proc drive {source args} {
    foreach pin $args {
        connect_bd_net [get_bd_pins $source] [get_bd_pins $pin]
    }
}

proc clock_pins {args} {
    drive clocking/clk_out1 {*}$args
}

proc connect_bus {master slave} {
    connect_bd_intf_net [get_bd_intf_pins $master] [get_bd_intf_pins $slave]
}

proc map_address {space segment offset range} {
    assign_bd_address -offset $offset -range $range \
        -target_address_space [get_bd_addr_spaces $space] [get_bd_addr_segs $segment]
}

proc add_processing_system {} {
    add_ip ps zynq_ultra_ps_e
    apply_bd_automation -rule xilinx.com:bd_rule:zynq_ultra_ps_e \
        -config {apply_board_preset 1} [get_bd_cells ps]
    configure ps PSU__USE__M_AXI_GP0 1 PSU__USE__M_AXI_GP1 0 PSU__USE__M_AXI_GP2 0 \
        PSU__FPGA_PL0_ENABLE 1 PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ 100
}

# PYNQ sets only the dividers of a PLL that is fixed at boot, so an MMCM makes the clock.
proc add_clock_and_reset {clock_mhz} {
    add_ip clocking clk_wiz
    configure clocking PRIM_SOURCE No_buffer USE_RESET false USE_LOCKED true \
        CLKOUT1_REQUESTED_OUT_FREQ $clock_mhz
    add_ip resets proc_sys_reset
    drive ps/pl_clk0 clocking/clk_in1
    drive ps/pl_resetn0 resets/ext_reset_in
    drive clocking/locked resets/dcm_locked
    clock_pins resets/slowest_sync_clk
}

proc add_interconnect {cell masters slaves} {
    add_ip $cell smartconnect
    configure $cell NUM_SI [llength $masters] NUM_MI [llength $slaves]
    for {set at 0} {$at < [llength $masters]} {incr at} {
        connect_bus [lindex $masters $at] [format %s/S%02d_AXI $cell $at]
    }
    for {set at 0} {$at < [llength $slaves]} {incr at} {
        connect_bus [format %s/M%02d_AXI $cell $at] [lindex $slaves $at]
    }
    clock_pins $cell/aclk
    drive resets/interconnect_aresetn $cell/aresetn
}

proc add_dma {stream bits slave} {
    set dma dma_$stream
    # PYNQ's driver binds to this version only.
    add_ip $dma axi_dma 7.1
    configure $dma c_include_sg 0 c_sg_include_stscntrl_strm 0 c_sg_length_width 26 \
        c_include_mm2s 1 c_include_s2mm 0 c_m_axi_mm2s_data_width $bits \
        c_m_axis_mm2s_tdata_width $bits c_mm2s_burst_size 64
    connect_bus $dma/M_AXIS_MM2S $slave
    clock_pins $dma/s_axi_lite_aclk $dma/m_axi_mm2s_aclk
    drive resets/peripheral_aresetn $dma/axi_resetn
    return $dma
}

proc add_receive_channel {dma master bits} {
    configure $dma c_include_s2mm 1
    configure $dma c_m_axi_s2mm_data_width $bits c_s_axis_s2mm_tdata_width $bits
    connect_bus $master $dma/S_AXIS_S2MM
    clock_pins $dma/m_axi_s2mm_aclk
}

# With a port for each DMA, a stream that is stalled cannot hold up the one it waits for.
proc connect_memory {dma channels port} {
    set slave [expr {$port + 2}]
    configure ps PSU__USE__S_AXI_GP$slave 1
    clock_pins ps/saxihp${port}_fpd_aclk
    foreach channel $channels {
        lappend masters $dma/M_AXI_$channel
    }
    add_interconnect memory$port $masters ps/S_AXI_HP${port}_FPD
    foreach channel $channels {
        map_address $dma/Data_$channel ps/SAXIGP$slave/HP${port}_DDR_LOW 0x00000000 0x80000000
    }
}

proc connect_registers {segments} {
    foreach segment $segments {
        lappend slaves [file dirname $segment]
    }
    clock_pins ps/maxihpm0_fpd_aclk
    add_interconnect control ps/M_AXI_HPM0_FPD $slaves
    set offset 0xA0000000
    foreach segment $segments {
        map_address ps/Data $segment [format 0x%08X $offset] 0x1000
        incr offset 0x10000
    }
}

proc add_decoder {} {
    create_bd_cell -type ip -vlnv {{ hls_ip }} decoder
    clock_pins decoder/ap_clk
    drive resets/peripheral_aresetn decoder/ap_rst_n
}

proc make_block_design {} {
    global top inputs output output_bits has_axi_lite has_decoder clock_mhz
    create_bd_design system
    add_processing_system
    add_clock_and_reset $clock_mhz
    set results decoder/results
    if {$top ne ""} {
        create_bd_cell -type module -reference $top core
        clock_pins core/aclk
        drive resets/peripheral_aresetn core/aresetn
        set results core/m_axis_$output
    }
    if {$has_axi_lite} {
        lappend registers core/s_axi/reg0
    }
    set port 0
    dict for {stream bits} $inputs {
        set slave core/s_axis_$stream
        if {$port == 0 && $has_decoder} {
            add_decoder
            if {$top ne ""} {
                connect_bus decoder/results $slave
            }
            set slave decoder/frames
        }
        set dma [add_dma $stream $bits $slave]
        set channels MM2S
        if {$port == 0} {
            add_receive_channel $dma $results $output_bits
            lappend channels S2MM
        }
        connect_memory $dma $channels $port
        lappend registers $dma/S_AXI_LITE/Reg
        incr port
    }
    connect_registers $registers
    validate_bd_design
    save_bd_design
    set hertz [get_property CONFIG.FREQ_HZ [get_bd_pins clocking/clk_out1]]
    puts [format "The clock is %.3f MHz, for %.3f MHz asked." [expr {$hertz / 1e6}] $clock_mhz]
}

proc implement {jobs} {
    generate_target all [get_files system.bd]
    make_wrapper -files [get_files system.bd] -top -import
    set_property top system_wrapper [current_fileset]
    update_compile_order -fileset sources_1
    # Neither run writes a bitstream: that waits for the timing check.
    foreach step {synth_1 impl_1} {
        launch_runs $step -jobs $jobs
        wait_on_run $step
        if {[get_property PROGRESS [get_runs $step]] ne "100%"} {
            error "$step failed. Its log is in [file normalize overlay.runs/$step]."
        }
    }
    open_run impl_1
}

proc write_reports {} {
    report_timing_summary -file timing.rpt
    report_utilization -file utilization.rpt
    report_power -file power.rpt
}

# Vivado's verdict covers setup, hold and pulse width.
proc check_timing_met {} {
    set report [open timing.rpt]
    set text [read $report]
    close $report
    if {[string first "All user specified timing constraints are met" $text] < 0} {
        error "Timing is not met, so there is no bitstream. See [file normalize timing.rpt],\
            and compile with a slower clock."
    }
}

# An earlier overlay must not pass for the result of this run.
file delete $bitstream $handoff $latest_run
set run [new_run_folder $build]
cd $run
copy_sources $folder [list [file tail $script] $constraints {*}$sources]
open_board_project $sources $constraints
if {$has_decoder} {
    copy_sources $folder [files_under $folder {{ hls_folder }}]
    synthesize_decoder
}
make_block_design
implement $jobs
write_reports
set record [open $latest_run w]
puts $record [file tail $run]
close $record
check_timing_met
write_bitstream routed.bit
file copy overlay.gen/sources_1/bd/system/hw_handoff/system.hwh $handoff
file rename routed.bit $bitstream
puts "Built $bitstream and [file tail $handoff]."
