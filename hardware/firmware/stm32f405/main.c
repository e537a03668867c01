/* The flight core on a bare STM32F405. Estimates come in over USART1, and thrusts go back the same way. */
#include "board.h"
#include "link.h"

int main(void)
{
    static flight_core core;
    static link_port port = {.core = &core, .send = board_send};
    board_init();
    flight_init(&core);
    link_send_status(&port, 0);
    for (;;) link_receive(&port, board_receive());
}
