#include "frame.h"

#define CRC_SIZE 4u
#define MAX_ENCODED (MAX_FRAME - 2u)
#define CRC_RESIDUE 0x2144DF1Cu /* The CRC of any message followed by its own CRC. */

#ifdef __FLASH
#define IN_FLASH __flash /* An AVR would otherwise copy a constant into its small memory. */
#else
#define IN_FLASH
#endif

/* The CRC's usual table is linear, so each of its 256 entries is the sum of one for each half of the byte. */
static const IN_FLASH uint32_t low_half[16] = {
    0x00000000, 0x77073096, 0xEE0E612C, 0x990951BA, 0x076DC419, 0x706AF48F, 0xE963A535, 0x9E6495A3,
    0x0EDB8832, 0x79DCB8A4, 0xE0D5E91E, 0x97D2D988, 0x09B64C2B, 0x7EB17CBD, 0xE7B82D07, 0x90BF1D91,
};
static const IN_FLASH uint32_t high_half[16] = {
    0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4, 0x4DB26158, 0x5005713C,
    0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C, 0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C,
};

static uint32_t crc32(const uint8_t *bytes, size_t length) {
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t i = 0; i < length; i++) {
        uint8_t index = (uint8_t)crc ^ bytes[i];
        crc = crc >> 8 ^ low_half[index & 15u] ^ high_half[index >> 4];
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
