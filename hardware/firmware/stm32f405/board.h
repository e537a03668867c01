/* All that main.c needs from a board. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

void board_init(void);
void board_send(uint8_t byte);

/* Sleeps until there is a byte. */
uint8_t board_receive(void);

#endif
