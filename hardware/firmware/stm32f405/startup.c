/* From reset to main. */
#include <stdint.h>

extern uint32_t data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
int main(void);
void reset_handler(void);

/* After a fault the chip starts again, and so is disarmed. */
static void restart(void)
{
    *(volatile uint32_t *)0xE000ED0C = 0x05FA0004u; /* AIRCR: SYSRESETREQ */
    for (;;) {}
}

void usart1_handler(void) __attribute__((weak, alias("restart")));

void reset_handler(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: the FPU */
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    const uint32_t *image = data_image;
    for (uint32_t *word = data_start; word < data_end; word++) *word = *image++;
    for (uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    main();
    restart();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*core[15])(void);
    void (*interrupts[38])(void);
} vectors = {stack_top, {reset_handler, restart, restart, restart, restart, restart}, {[37] = usart1_handler}};
