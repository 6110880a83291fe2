"""Targets for the ZCU104 FPGA board."""
