"""What a user may ask of a decoder on the FPGA."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields

from orbitalc.errors import InputError
from orbitalc.targets.base import Job
from orbitalc.targets.zcu104.hls.network import WIDEST_DATA_BITS
from orbitalc.targets.zcu104.options import number, whole_number
from orbitalc.targets.zcu104.vivado import checked_clock, limits_within

_CLOCK_MHZ, _AGREEMENT, _NARROWEST_BITS = 200.0, 0.99, 4


@dataclass(frozen=True)
class Options:
    bits: int | None
    agreement: float
    input_range: float | None
    dsps: int | None
    brams: int | None
    luts: int | None
    cycles: int | None
    clock_mhz: float

    @classmethod
    def of(cls, job: Job) -> Options:
        if job.has_data and "input_range" in job.options:
            raise InputError("the data sets the ranges; give --data or --input-range, not both")
        if "agreement" in job.options and ("bits" in job.options or not job.has_data):
            raise InputError("--agreement chooses the bits; it needs --data, and no --bits")
        agreement = number(job, "agreement", 0, 1)
        return cls(
            whole_number(job, "bits", _NARROWEST_BITS, WIDEST_DATA_BITS),
            _AGREEMENT if agreement is None else agreement,
            number(job, "input_range", 1e-20, 1e20),
            whole_number(job, "dsps"),
            whole_number(job, "brams"),
            whole_number(job, "luts"),
            whole_number(job, "cycles"),
            checked_clock(number(job, "clock_mhz") or _CLOCK_MHZ),
        )

    @property
    def limits(self) -> Mapping[str, int]:
        return limits_within(dsp=self.dsps, bram36=self.brams, lut=self.luts)


OPTION_NAMES = tuple(field.name for field in fields(Options))
