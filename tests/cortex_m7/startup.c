/* The least that an MPS2 AN500 board needs before newlib's start-up code can run. */
#include <stdint.h>

extern void _start(void);
extern char __stack[];

static void reset(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* turns the floating-point unit on */
    __asm__ volatile("dsb\nisb");
    _start();
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*reset)(void);
} vectors = {__stack, reset};
