/* QEMU loads the whole image into the board's first 4 MB of RAM. */
SECTIONS
{
    . = 0;
    .text : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data ALIGN(4096) : { *(.data*) }
    .bss : { __bss_start__ = .; *(.bss*) *(COMMON) . = ALIGN(8); __bss_end__ = .; }
    end = .;
    __end__ = .;
    __stack = 4M;
}
