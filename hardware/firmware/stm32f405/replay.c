/* Runs the policy on recorded steps and measures each. The files are the host's, through semihosting.
 *
 * steps.bin, for each step:   robo_rl_inputs, then the state.
 * results.bin, at its start:  u32 result of the known-answer test, u32 SysTick counts of 100,000 instructions;
 *              for each step: robo_rl_outputs, the next state, u32 result, u32 SysTick counts, u32 bytes of stack. */
#include <stdint.h>
#include <string.h>

#include "robo_rl_policy.h"

#define SYSTICK_CONTROL (*(volatile uint32_t *)0xE000E010)
#define SYSTICK_RELOAD (*(volatile uint32_t *)0xE000E014)
#define SYSTICK_VALUE (*(volatile uint32_t *)0xE000E018)
#define SYSTICK_MASK 0xFFFFFFu
#define PAINT 0xA5C3E187u

#ifdef ROBO_RL_SIZE_STATE
#define STATE_BYTES (4 * ROBO_RL_SIZE_STATE) /* they come first in robo_rl_state */
#else
#define STATE_BYTES 0
#endif

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, FOR_READING = 1, FOR_WRITING = 5, FINISHED = 0x20026 };

extern volatile uint32_t stack_bottom[];
static robo_rl_inputs inputs;
static robo_rl_outputs outputs;
static robo_rl_state state;

static uint32_t call_host(uint32_t operation, uintptr_t argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static uint32_t open_file(const char *name, uint32_t mode)
{
    const uintptr_t block[] = {(uintptr_t)name, mode, strlen(name)};
    return call_host(OPEN, (uintptr_t)block);
}

/* Returns whether all bytes were moved. */
static int transfer(uint32_t operation, uint32_t file, void *bytes, uint32_t count)
{
    const uintptr_t block[] = {file, (uintptr_t)bytes, count};
    return count == 0 || call_host(operation, (uintptr_t)block) == 0;
}

static uint32_t counts_of_100000_instructions(void)
{
    uint32_t rounds = 50000;
    const uint32_t start = SYSTICK_VALUE;
    __asm__ volatile("1: subs %0, #1\n\tbne 1b" : "+r"(rounds) : : "cc", "memory");
    return (start - SYSTICK_VALUE) & SYSTICK_MASK;
}

__attribute__((noinline)) static void measure_step(uint32_t figures[3])
{
    volatile uint32_t *top, *word;
    __asm__ volatile("mov %0, sp" : "=r"(top) : : "memory");
    for (word = stack_bottom; word < top; word++) *word = PAINT;
    const uint32_t start = SYSTICK_VALUE;
    figures[0] = (uint32_t)robo_rl_step(&state, &inputs, &outputs);
    figures[1] = (start - SYSTICK_VALUE) & SYSTICK_MASK;
    for (word = stack_bottom; word < top && *word == PAINT; word++) {}
    figures[2] = 4 * (uint32_t)(top - word);
}

int main(void)
{
    SYSTICK_RELOAD = SYSTICK_MASK;
    SYSTICK_CONTROL = 5; /* on, from the processor's clock */
    const uint32_t steps = open_file("steps.bin", FOR_READING), results = open_file("results.bin", FOR_WRITING);
    uint32_t figures[3] = {(uint32_t)robo_rl_selftest()};
    figures[1] = counts_of_100000_instructions();
    transfer(WRITE, results, figures, 8);
    while (transfer(READ, steps, &inputs, sizeof inputs) && transfer(READ, steps, &state, STATE_BYTES)) {
        measure_step(figures);
        transfer(WRITE, results, &outputs, sizeof outputs);
        transfer(WRITE, results, &state, STATE_BYTES);
        transfer(WRITE, results, figures, sizeof figures);
    }
    return (int)call_host(EXIT, FINISHED);
}
