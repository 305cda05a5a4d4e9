/* Frames on the serial line: a message and its CRC-32, in COBS, between two zeros. */
#ifndef FRAME_H
#define FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "board.h"

#define MAX_FRAME (MAX_MESSAGE + 7u) /* The CRC, COBS's one extra byte, and two zeros. */

typedef struct {
    uint8_t bytes[MAX_FRAME];
    size_t length;
    uint32_t rejected; /* Frames that were too long, malformed or corrupt. */
} Parser;

/* Take one byte. If it ends a valid frame, return the length of the message, which is then in `bytes`; else 0. */
size_t frame_take(Parser *parser, uint8_t byte);

/* Write the frame of a message of at most MAX_MESSAGE bytes, and return its length. */
size_t frame_make(const uint8_t *message, size_t length, uint8_t frame[MAX_FRAME]);

#endif
