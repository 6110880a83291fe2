# The design uses no package pins, and the processing system and the clocking wizard constrain
# their own clocks. A create_clock here would override theirs.

set_property BITSTREAM.GENERAL.COMPRESS TRUE [current_design]
set_property BITSTREAM.CONFIG.OVERTEMPSHUTDOWN ENABLE [current_design]
