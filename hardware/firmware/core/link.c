#include "link.h"

#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Payloads are copied as they lie in memory, which takes a little-endian processor."
#endif

enum { END = 0xC0, ESCAPE = 0xDB, ESCAPED_END = 0xDC, ESCAPED_ESCAPE = 0xDD };

static uint32_t crc_of(const uint8_t *bytes, uint32_t count)
{
    uint32_t crc = 0xFFFFFFFFu;
    for (uint32_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1u ? 0xEDB88320u : 0u);
    }
    return ~crc;
}

void link_send_status(const link_port *port, uint32_t tick)
{
    const flight_core *const core = port->core;
    uint8_t frame[12 + sizeof core->thrust + 4] = {'T', LINK_VERSION, (uint8_t)core->mode, (uint8_t)core->reason};
    memcpy(frame + 4, &tick, 4);
    memcpy(frame + 8, &port->dropped, 4);
    memcpy(frame + 12, core->thrust, sizeof core->thrust);
    const uint32_t crc = crc_of(frame, sizeof frame - 4);
    memcpy(frame + sizeof frame - 4, &crc, 4);
    port->send(END);
    for (uint32_t i = 0; i < sizeof frame; i++) {
        if (frame[i] == END || frame[i] == ESCAPE) port->send(ESCAPE);
        port->send(frame[i] == END ? ESCAPED_END : frame[i] == ESCAPE ? ESCAPED_ESCAPE : frame[i]);
    }
    port->send(END);
}

/* Returns whether the frame was sound. */
static bool obey(link_port *port)
{
    uint32_t crc, tick;
    flight_setpoint setpoint;
    flight_estimate estimate;
    if (port->length < 5) return false;
    const uint8_t letter = port->frame[0], *const payload = port->frame + 1;
    const uint32_t size = port->length - 5;
    memcpy(&crc, payload + size, 4);
    if (crc != crc_of(port->frame, 1 + size)) return false;

    if (letter == 'S' && size == sizeof setpoint) {
        memcpy(&setpoint, payload, size);
        flight_set_setpoint(port->core, &setpoint);
    } else if (letter == 'A' && size == sizeof estimate) {
        memcpy(&estimate, payload, size);
        flight_arm(port->core, &estimate);
    } else if (letter == 'D' && size == 0) {
        flight_disarm(port->core);
    } else if (letter == 'E' && size == 4 + sizeof estimate) {
        memcpy(&tick, payload, 4);
        memcpy(&estimate, payload + 4, sizeof estimate);
        flight_step(port->core, &estimate);
        link_send_status(port, tick);
    } else {
        return false;
    }
    return true;
}

void link_receive(link_port *port, uint8_t byte)
{
    if (byte == END) {
        if (port->broken || port->escaped || (port->length > 0 && !obey(port))) port->dropped++;
        port->length = 0;
        port->escaped = port->broken = false;
    } else if (byte == ESCAPE && !port->escaped) {
        port->escaped = true;
    } else if (port->length == sizeof port->frame || (port->escaped && byte != ESCAPED_END && byte != ESCAPED_ESCAPE)) {
        port->broken = true;
    } else {
        port->frame[port->length++] = !port->escaped ? byte : byte == ESCAPED_END ? END : ESCAPE;
        port->escaped = false;
    }
}
