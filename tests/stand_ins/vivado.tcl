# The Vivado commands that build.tcl uses, with the checks that need no Vivado.
#
#     tclsh vivado.tcl -mode batch -source build.tcl
#
# It prints each connection and address. The core's pins come from its Verilog ports.
# STAND_IN_FAULT makes one thing go wrong: board, hls, synth_1, impl_1, timing or bitstream.

namespace eval vivado {
    variable fault [expr {[info exists ::env(STAND_IN_FAULT)] ? $::env(STAND_IN_FAULT) : ""}]
    variable verilog ""
    variable done {}
    variable own_ips {}
    variable cells {}
    variable drivers {}
    variable buses {}
    variable addresses {}
    # Each IP's version, and the properties that may be set with their defaults.
    variable catalogue {
        zynq_ultra_ps_e {3.5 {
            PSU__USE__M_AXI_GP0 0 PSU__USE__M_AXI_GP1 0 PSU__USE__M_AXI_GP2 1
            PSU__USE__S_AXI_GP2 0 PSU__USE__S_AXI_GP3 0 PSU__USE__S_AXI_GP4 0 PSU__USE__S_AXI_GP5 0
            PSU__FPGA_PL0_ENABLE 1 PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ 100
        }}
        axi_dma {7.1 {
            c_include_sg 1 c_sg_include_stscntrl_strm 1 c_sg_length_width 14
            c_include_mm2s 1 c_m_axi_mm2s_data_width 32 c_m_axis_mm2s_tdata_width 32
            c_include_s2mm 1 c_m_axi_s2mm_data_width 32 c_s_axis_s2mm_tdata_width 32
            c_mm2s_burst_size 16
        }}
        clk_wiz {6.0 {
            PRIM_SOURCE Single_ended_clock_capable_pin USE_RESET true USE_LOCKED true
            CLKOUT1_REQUESTED_OUT_FREQ 100
        }}
        proc_sys_reset {5.0 {}}
        smartconnect {1.0 {NUM_SI 2 NUM_MI 1}}
    }
}

proc vivado::need {condition message} {
    if {![uplevel 1 [list expr $condition]]} {
        error $message
    }
}

proc vivado::step {name {earlier ""}} {
    variable done
    need {$earlier eq "" || $earlier in $done} "$name comes before $earlier"
    lappend done $name
}

proc vivado::option {arguments name} {
    need {$name in $arguments} "$name is missing from: $arguments"
    lindex $arguments [lsearch -exact $arguments $name]+1
}

proc vivado::save {path text} {
    file mkdir [file dirname $path]
    set file [open $path {WRONLY CREAT EXCL}]
    puts $file $text
    close $file
}

# Each *_pins gives every pin's role and kind, under the cell's configuration.

proc vivado::zynq_ultra_ps_e_pins {config} {
    set pins {pl_resetn0 {out reset} Data {space -}}
    if {[dict get $config PSU__FPGA_PL0_ENABLE]} {
        lappend pins pl_clk0 {out clock}
    }
    foreach number {0 1 2} port {HPM0_FPD HPM1_FPD HPM0_LPD} {
        if {[dict get $config PSU__USE__M_AXI_GP$number]} {
            lappend pins M_AXI_$port {master axi} maxi[string tolower $port]_aclk {in clock}
        }
    }
    foreach number {2 3 4 5} port {0 1 2 3} {
        if {[dict get $config PSU__USE__S_AXI_GP$number]} {
            lappend pins S_AXI_HP${port}_FPD {slave axi} saxihp${port}_fpd_aclk {in clock} \
                SAXIGP$number/HP${port}_DDR_LOW [list segment S_AXI_HP${port}_FPD]
        }
    }
    return $pins
}

proc vivado::axi_dma_pins {config} {
    dict with config {}
    set pins {
        S_AXI_LITE {slave axi} S_AXI_LITE/Reg {segment S_AXI_LITE}
        s_axi_lite_aclk {in clock} axi_resetn {in reset}
    }
    if {$c_include_sg} {
        lappend pins M_AXI_SG {master axi} m_axi_sg_aclk {in clock}
    }
    if {$c_include_mm2s} {
        need {$c_m_axis_mm2s_tdata_width <= $c_m_axi_mm2s_data_width} "the stream is too wide"
        lappend pins M_AXI_MM2S {master axi} Data_MM2S {space -} m_axi_mm2s_aclk {in clock} \
            M_AXIS_MM2S [list master stream$c_m_axis_mm2s_tdata_width]
    }
    if {$c_include_s2mm} {
        need {$c_s_axis_s2mm_tdata_width <= $c_m_axi_s2mm_data_width} "the stream is too wide"
        lappend pins M_AXI_S2MM {master axi} Data_S2MM {space -} m_axi_s2mm_aclk {in clock} \
            S_AXIS_S2MM [list slave stream$c_s_axis_s2mm_tdata_width]
    }
    return $pins
}

proc vivado::clk_wiz_pins {config} {
    set pins {clk_in1 {in clock} clk_out1 {out clock}}
    if {[dict get $config USE_RESET]} {
        lappend pins reset {in reset}
    }
    if {[dict get $config USE_LOCKED]} {
        lappend pins locked {out flag}
    }
    return $pins
}

proc vivado::proc_sys_reset_pins {config} {
    return {
        slowest_sync_clk {in clock} ext_reset_in {in reset} dcm_locked {in flag}
        interconnect_aresetn {out reset} peripheral_aresetn {out reset}
    }
}

proc vivado::smartconnect_pins {config} {
    set pins {aclk {in clock} aresetn {in reset}}
    foreach letter {S M} role {slave master} {
        for {set at 0} {$at < [dict get $config NUM_${letter}I]} {incr at} {
            lappend pins [format %s%02d_AXI $letter $at] [list $role axi]
        }
    }
    return $pins
}

proc vivado::decoder_axi_pins {config} {
    return [list ap_clk {in clock} ap_rst_n {in reset} {*}[dict get $config streams]]
}

proc vivado::module_pins {config} {
    set ports [dict get $config ports]
    set pins {}
    dict for {port bits} $ports {
        switch -regexp -matchvar match -- $port {
            {^aclk$} {lappend pins aclk {in clock}}
            {^aresetn$} {lappend pins aresetn {in reset}}
            {^s_axi_awaddr$} {lappend pins s_axi {slave axi} s_axi/reg0 {segment s_axi}}
            {^(s_axis_\w+)_tdata$} {lappend pins [lindex $match 1] [list slave stream$bits]}
            {^(m_axis_\w+)_tdata$} {
                set bus [lindex $match 1]
                foreach signal {tlast tkeep} {
                    need {[dict exists $ports ${bus}_$signal]} "the DMA needs ${bus}_$signal"
                }
                lappend pins $bus [list master stream$bits]
            }
        }
    }
    return $pins
}

proc vivado::ports_of {module} {
    variable verilog
    regsub -all {//[^\n]*|\(\*[^*]+\*\)} $verilog "" code
    need {[regexp "module\\s+$module\\M(\[^;\]*);" $code -> header]} "no module $module"
    set port {\m(?:input|output)\s+(?:wire|reg)?\s*(?:\[\s*([^:]+):\s*0\s*\])?\s*(\w+)}
    foreach {-> high name} [regexp -all -inline $port $header] {
        dict set ports $name [expr {$high eq "" ? 1 : [expr $high] + 1}]
    }
    return $ports
}

proc vivado::all_pins {} {
    variable cells
    dict for {name cell} $cells {
        dict for {pin facts} [[dict get $cell ip]_pins [dict get $cell config]] {
            dict set pins $name/$pin $facts
        }
    }
    return $pins
}

proc vivado::kind_of {pin args} {
    set pins [all_pins]
    need {[dict exists $pins $pin]} "there is no $pin"
    lassign [dict get $pins $pin] role kind
    need {$role in $args} "$pin is $role, not $args"
    return $kind
}

proc vivado::slaves_reached {master} {
    variable cells
    variable buses
    set slave [dict get $buses $master]
    set cell [file dirname $slave]
    if {[dict get $cells $cell ip] ne "smartconnect"} {
        return $slave
    }
    foreach next [dict keys $buses $cell/M*] {
        lappend slaves {*}[slaves_reached $next]
    }
    return $slaves
}

proc vivado::check_addresses {space} {
    variable addresses
    need {[dict exists $addresses $space]} "$space has no addresses"
    set master [string map {/Data_ /M_AXI_ /Data /M_AXI_HPM0_FPD} $space]
    set end 0
    foreach window [lsort -real -index 0 [dict get $addresses $space]] {
        lassign $window offset range slave
        need {$offset >= $end && $offset % $range == 0} "$slave overlaps or is unaligned"
        set end [expr {$offset + $range}]
        lappend mapped $slave
    }
    set reached [slaves_reached $master]
    need {[lsort $mapped] eq [lsort $reached]} "$space maps $mapped but reaches $reached"
}

# Defines a Vivado command whose body sees the stand-in's state.
proc vivado::command {name arguments body} {
    set state {foreach _ {fault verilog done cells drivers buses addresses catalogue} {variable $_}}
    proc $name $arguments "$state\n$body"
    interp alias {} ::$name {} ::vivado::$name
}

namespace eval vivado {
    command get_board_parts {quiet pattern} {
        if {$fault ne "board"} {
            lsearch -all -inline {xilinx.com:zcu104:part0:1.1 xilinx.com:zcu104:part0:1.0} $pattern
        }
    }
    command create_project {name folder args} {
        need {$args eq "-part xczu7ev-ffvc1156-2-e"} "unexpected options: $args"
        variable project [file normalize $folder/$name]
        save $project.xpr project
        step project
    }
    command current_project {} {return project}
    command current_fileset {} {return sources_1}
    command current_design {} {return design}
    command update_compile_order {args} {step compile_order project}
    command add_files {args} {
        # Like Vivado, it reads its argument as a list.
        foreach path [lindex $args end] {
            set file [open $path]
            if {[file extension $path] eq ".xdc"} {
                need {[option $args -fileset] eq "constrs_1"} "$path is not a design source"
                uplevel #0 [read $file]
            } else {
                append verilog [read $file]
            }
            close $file
        }
    }
    command get_ipdefs {quiet pattern} {
        dict for {ip facts} $catalogue {
            lappend names xilinx.com:ip:$ip:[lindex $facts 0]
        }
        lsearch -all -inline [concat $names $::vivado::own_ips] $pattern
    }
    # The stand-in for Vitis HLS writes an IP's name and its streams into component.xml.
    command update_ip_catalog {} {
        step catalog ip_repo_paths
        foreach repository $::vivado::repositories {
            set file [open $repository/component.xml]
            lassign [read $file] vlnv streams
            close $file
            lappend ::vivado::own_ips $vlnv
            dict set catalogue [lindex [split $vlnv :] 2] [list 1.0 [list streams $streams]]
        }
    }
    command create_bd_design {name} {
        variable design $name
        step design project
    }
    command create_bd_cell {args} {
        step cell design
        set name [lindex $args end]
        need {![dict exists $cells $name]} "there are two cells called $name"
        if {[option $args -type] eq "module"} {
            set ports [ports_of [option $args -reference]]
            dict set cells $name [dict create ip module config [dict create ports $ports]]
        } else {
            set vlnv [option $args -vlnv]
            need {[get_ipdefs -quiet $vlnv] eq $vlnv} "there is no IP $vlnv"
            set ip [lindex [split $vlnv :] 2]
            dict set cells $name [dict create ip $ip config [lindex [dict get $catalogue $ip] 1]]
        }
    }
    command get_bd_cells {name} {
        need {[dict exists $cells $name]} "there is no cell $name"
        return $name
    }
    command apply_bd_automation {args} {
        step preset board_part
        foreach number {0 1 2} used {1 1 0} {
            dict set cells [lindex $args end] config PSU__USE__M_AXI_GP$number $used
        }
    }
    command set_property {name value target} {
        if {$name eq "ip_repo_paths"} {
            variable repositories $value
        }
        if {$name ne "-dict"} {
            puts "property $target $name $value"
            return [step $name]
        }
        foreach {key setting} $value {
            need {[regsub {^CONFIG\.} $key "" key] && [dict exists $cells $target config $key]} \
                "$target has no property $key"
            dict set cells $target config $key $setting
            puts "property $target $key $setting"
        }
    }
    command get_property {name target} {
        switch -- $name {
            PROGRESS {expr {"waited_$target" in $done && $fault ne $target ? "100%" : "0%"}}
            CONFIG.FREQ_HZ {expr {round([clock_mhz] * 1e6)}}
            default {error "unknown property $name"}
        }
    }
    # A little under what was asked, as an MMCM's often is.
    command clock_mhz {} {
        format %.3f [expr {[dict get $cells clocking config CLKOUT1_REQUESTED_OUT_FREQ] - 0.002}]
    }
    foreach {getter roles} {
        get_bd_pins {in out} get_bd_intf_pins {master slave}
        get_bd_addr_spaces space get_bd_addr_segs segment
    } {
        command $getter {pin} "kind_of \$pin $roles; return \$pin"
    }
    command connect_bd_net {source sink} {
        need {[kind_of $source out] eq [kind_of $sink in]} "$source cannot drive $sink"
        need {![dict exists $drivers $sink]} "$sink is driven twice"
        dict set drivers $sink $source
        puts "net $source $sink"
    }
    command connect_bd_intf_net {master slave} {
        need {![dict exists $buses $master] && $slave ni [dict values $buses]} \
            "$master or $slave is connected twice"
        dict set buses $master $slave
        puts "bus $master $slave"
    }
    command assign_bd_address {args} {
        set segment [lindex $args end]
        set slave [lindex [split $segment /] 0]/[kind_of $segment segment]
        set window [list [option $args -offset] [option $args -range] $slave]
        dict lappend addresses [option $args -target_address_space] $window
        puts "address [option $args -target_address_space] $window"
    }
    command validate_bd_design {} {
        dict for {pin facts} [all_pins] {
            switch -- [lindex $facts 0] {
                in {need {[dict exists $drivers $pin]} "$pin is not driven"}
                master {need {[dict exists $buses $pin]} "$pin is not connected"}
                slave {need {$pin in [dict values $buses]} "$pin is not connected"}
            }
        }
        dict for {sink source} $drivers {
            kind_of $sink in
        }
        dict for {master slave} $buses {
            lassign [list [kind_of $master master] [kind_of $slave slave]] sent taken
            need {$sent eq $taken} "$master is $sent but $slave is $taken"
        }
        foreach space [dict keys [all_pins] */Data*] {
            check_addresses $space
        }
        step valid preset
    }
    command save_bd_design {} {step saved valid}
    command get_files {name} {
        variable design
        need {$name eq "$design.bd"} "there is no file $name"
        return $name
    }
    command generate_target {what file} {
        variable project
        variable design
        step generated saved
        save $project.gen/sources_1/bd/$design/hw_handoff/$design.hwh handoff
    }
    command make_wrapper {args} {step wrapper generated}
    command get_runs {run} {return $run}
    command launch_runs {run args} {
        need {[lindex $args 0] eq "-jobs" && [llength $args] == 2} "unexpected options: $args"
        step $run [dict get {synth_1 top impl_1 waited_synth_1} $run]
    }
    command wait_on_run {run} {step waited_$run $run}
    command open_run {run} {step open waited_$run}
    command report_timing_summary {file path} {
        step report open
        lassign [expr {
            $fault eq "timing" ? {-0.25 {Timing constraints are not met}}
                : {0.125 {All user specified timing constraints are met}}
        }] slack verdict
        save $path [join [list "| Design Timing Summary" "WNS(ns) TNS(ns)" "------- -------" \
            "$slack 0.000" $verdict. "  clk_out1_system_clocking_0 {0 2} 4 [clock_mhz]"] \n]
    }
    command report_utilization {file path} {
        step report open
        foreach row {{CLB LUTs} {LUT as Memory} {CLB Registers} {Block RAM Tile} URAM DSPs} {
            lappend rows "| $row | 1 |"
        }
        save $path [join $rows \n]
    }
    command report_power {file path} {
        step report open
        save $path "| Total On-Chip Power (W) | 3.5 |"
    }
    command write_bitstream {path} {
        step bitstream open
        need {$fault ne "bitstream"} "a design rule is broken"
        save $path bitstream
    }
}

source [vivado::option $argv -source]
