/* Serves a flight core over any stream of bytes.
 *
 * A frame is a letter, a payload and the CRC-32 of both (as zlib's), packed by SLIP (RFC 1055) with an END on each
 * side. Numbers are little-endian, and floats are IEEE single.
 *
 *   'S' flight_setpoint             sets it
 *   'A' flight_estimate             arms, if that estimate allows
 *   'D'                             disarms
 *   'E' u32 tick, flight_estimate   runs one step, and is answered by
 *   'T' u8 LINK_VERSION, u8 mode, u8 reason, u32 tick, u32 frames dropped so far, f32 thrust of each motor
 *
 * A frame with a wrong CRC, letter or length is dropped and counted, and has no other effect. */
#ifndef LINK_H
#define LINK_H

#include <stdint.h>

#include "flight.h"

#define LINK_VERSION 1

typedef struct {
    flight_core *core;
    void (*send)(uint8_t byte);

    /* The rest is its own, and starts as zero. */
    uint32_t dropped, length;
    bool escaped, broken;
    uint8_t frame[1 + 4 + sizeof(flight_estimate) + 4];
} link_port;

void link_receive(link_port *port, uint8_t byte);

/* Sent once at the start with tick 0, it tells the other side that the board listens. */
void link_send_status(const link_port *port, uint32_t tick);

#endif
