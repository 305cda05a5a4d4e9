#include "frame.h"

#define CRC_SIZE 4u
#define MAX_ENCODED (MAX_FRAME - 2u)
#define CRC_RESIDUE 0x2144DF1Cu /* The CRC of any message followed by its own CRC. */

static uint32_t crc32(const uint8_t *bytes, size_t length) {
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t i = 0; i < length; i++) {
        crc ^= bytes[i];
        for (uint8_t bit = 0; bit < 8; bit++) {
            uint8_t odd = (uint8_t)crc & 1u;
            crc >>= 1;
            if (odd) crc ^= 0xEDB88320u;
        }
    }
    return ~crc;
}

/* Undo COBS in place. Return the length, or 0 if a block runs past the end. No frame holds a block of 254. */
static size_t decode(uint8_t *bytes, size_t length) {
    size_t in = 0, out = 0;
    while (in < length) {
        size_t end = in + bytes[in];
        if (end > length) return 0;
        for (in++; in < end; in++) bytes[out++] = bytes[in];
        if (in < length) bytes[out++] = 0;
    }
    return out;
}

size_t frame_take(Parser *parser, uint8_t byte) {
    if (byte != 0) {
        if (parser->length <= MAX_ENCODED) parser->bytes[parser->length++] = byte;
        return 0;
    }
    size_t encoded = parser->length;
    parser->length = 0;
    if (encoded == 0) return 0;
    size_t length = encoded <= MAX_ENCODED ? decode(parser->bytes, encoded) : 0;
    if (length > CRC_SIZE && crc32(parser->bytes, length) == CRC_RESIDUE) return length - CRC_SIZE;
    parser->rejected++;
    return 0;
}

size_t frame_make(const uint8_t *message, size_t length, uint8_t frame[MAX_FRAME]) {
    uint32_t crc = crc32(message, length);
    size_t block = 1, out = 2;
    frame[0] = 0;
    for (size_t i = 0; i < length + CRC_SIZE; i++) {
        uint8_t byte = (uint8_t)(i < length ? message[i] : crc >> (8u * (i - length)));
        if (byte == 0) {
            frame[block] = (uint8_t)(out - block);
            block = out;
        }
        frame[out++] = byte;
    }
    frame[block] = (uint8_t)(out - block);
    frame[out++] = 0;
    return out;
}
