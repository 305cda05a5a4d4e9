/* Frames on the serial line: a message and its CRC-32, in COBS, between two zeros. */
#ifndef FRAME_H
#define FRAME_H

#include <stdbool.h>
#include <stdint.h>

#define MAX_MESSAGE 240u
#define MAX_FRAME (MAX_MESSAGE + 7u) /* The CRC, COBS's one extra byte, and two zeros. */

typedef struct {
    uint8_t bytes[MAX_FRAME];
    uint32_t length;
    uint32_t rejected; /* Frames that were too long, malformed or corrupt. */
} Parser;

/* Take one byte. If it ends a valid frame, return the length of the message, which is then in `bytes`; else 0. */
uint32_t frame_take(Parser *parser, uint8_t byte);

/* Write the frame of a message of at most MAX_MESSAGE bytes, and return its length. */
uint32_t frame_make(const uint8_t *message, uint32_t length, uint8_t frame[MAX_FRAME]);

#endif
