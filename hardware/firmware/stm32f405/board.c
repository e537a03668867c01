/* Clock and USART1 of the STM32F405: PA9 sends, PA10 receives, 1 Mbaud, 8N1. Registers are named as in RM0090. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define RCC_CR REGISTER(0x40023800)
#define RCC_PLLCFGR REGISTER(0x40023804)
#define RCC_CFGR REGISTER(0x40023808)
#define RCC_AHB1ENR REGISTER(0x40023830)
#define RCC_APB2ENR REGISTER(0x40023844)
#define FLASH_ACR REGISTER(0x40023C00)
#define GPIOA_MODER REGISTER(0x40020000)
#define GPIOA_PUPDR REGISTER(0x4002000C)
#define GPIOA_AFRH REGISTER(0x40020024)
#define USART1_SR REGISTER(0x40011000)
#define USART1_DR REGISTER(0x40011004)
#define USART1_BRR REGISTER(0x40011008)
#define USART1_CR1 REGISTER(0x4001100C)
#define NVIC_ISER1 REGISTER(0xE000E104)

#define BAUD 1000000u

static volatile uint8_t ring[256], written, taken;

/* 168 MHz from the internal oscillator, so that no crystal is needed. Returns the clock of USART1's bus, in Hz. */
static uint32_t start_clock(void)
{
    RCC_PLLCFGR = (RCC_PLLCFGR & 0xF0BC8000u) | 8u | 168u << 6 | 7u << 24; /* 16 MHz / 8 * 168 / 2 */
    RCC_CR |= 1u << 24;                                                    /* PLLON */
    for (int tries = 0; !(RCC_CR & 1u << 25); tries++)
        if (tries == 10000) return 16000000u; /* QEMU has no PLL */
    FLASH_ACR = 5u | 7u << 8;                 /* wait states; prefetch and both caches */
    while ((FLASH_ACR & 7u) != 5u) {}
    RCC_CFGR = 5u << 10 | 4u << 13; /* APB1 / 4, APB2 / 2 */
    RCC_CFGR |= 2u;
    while ((RCC_CFGR >> 2 & 3u) != 2u) {}
    return 84000000u;
}

void board_init(void)
{
    const uint32_t bus_hz = start_clock();
    RCC_AHB1ENR |= 1u;      /* GPIOA */
    RCC_APB2ENR |= 1u << 4; /* USART1 */
    (void)RCC_APB2ENR;      /* the clocks take a moment to arrive */
    GPIOA_AFRH |= 7u << 4 | 7u << 8;
    GPIOA_PUPDR |= 1u << 20; /* an open line must not read as bytes */
    GPIOA_MODER |= 2u << 18 | 2u << 20;
    USART1_BRR = bus_hz / BAUD;
    USART1_CR1 = 1u << 13 | 1u << 5 | 1u << 3 | 1u << 2; /* UE, RXNEIE, TE, RE */
    NVIC_ISER1 = 1u << (37 - 32);
}

void usart1_handler(void);
void usart1_handler(void)
{
    if (!(USART1_SR & (1u << 5 | 1u << 3))) return; /* RXNE, ORE */
    const uint8_t byte = (uint8_t)USART1_DR;
    if ((uint8_t)(written + 1) != taken) ring[written++] = byte; /* a lost byte shows in its frame's CRC */
}

void board_send(uint8_t byte)
{
    while (!(USART1_SR & 1u << 7)) {} /* TXE */
    USART1_DR = byte;
}

uint8_t board_receive(void)
{
    for (;;) {
        /* Masked, an interrupt still ends the sleep, and cannot slip in between the test and the sleep. */
        __asm__ volatile("cpsid i" ::: "memory");
        if (written == taken) __asm__ volatile("wfi");
        __asm__ volatile("cpsie i\n\tisb" ::: "memory");
        if (written != taken) {
            const uint8_t byte = ring[taken];
            taken++;
            return byte;
        }
    }
}
