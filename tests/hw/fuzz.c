/* Feeds the core noise, damaged frames and sound frames of nonsense, and checks what must always hold. */
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core.h"

static uint32_t below(uint32_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % bound;
}

static float odd_number(void) {
    static const float odd[] = {NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 1e-45f, 0.0f, -1.0f};
    return odd[below(8)];
}

/* A message that the core would accept, so that mutations reach past the parser. */
static uint32_t plausible(const Core *core, uint8_t *message) {
    static const uint8_t types[] = {HELLO, VENT, CONFIGURE, CONFIGURE, ARM, ARM};
    uint8_t type = below(4) ? SETPOINTS : types[below(6)];
    uint16_t sequence = (uint16_t)(core->received + 1u);
    memcpy(message, (uint8_t[]){PROTOCOL_VERSION, type, (uint8_t)sequence, (uint8_t)(sequence >> 8)}, 4);
    if (type == CONFIGURE) {
        Settings s = {1 + below(1000), (uint16_t)below(MAX_CHAMBERS + 2), (uint16_t)(below(2) ? below(4) : 4 * below(4)),
                      below(8) ? core->stop : 0, below(8) ? core->fault : 0, 9e4f, 1e5f, 6e5f, 1e4f,
                      5e-5f, 1e-3f, 0.2f, 2e5f, 2e5f, 0.0f, 1.0f, 0.5f, below(4) ? 0.5f : 2.0f, 500.0f,
                      (uint16_t)(below(8) ? 20 : below(300)), (uint16_t)(below(8) ? 4 : below(300)), {0}};
        if (!below(4)) memcpy((uint8_t *)&s + 12u + 4u * below(17), &(float){odd_number()}, 4);
        memcpy(message + 4, &s, sizeof s);
        return 4u + (uint32_t)offsetof(Settings, sensor_offset) + 4u * s.chambers;
    }
    if (type == ARM) {
        memcpy(message + 4, (uint32_t[]){core->settings.session, below(2)}, 8);
        return 12;
    }
    for (uint32_t i = 0; i < core->settings.chambers; i++) {
        memcpy(message + 4u + 4u * i, &(float){below(500) ? (float)below(120000) : odd_number()}, 4);
    }
    return 4u + 4u * core->settings.chambers;
}

int main(void) {
    Core *core = malloc(sizeof *core);
    uint32_t armed = 0, faulted = 0;
    core_init(core, &(Board){VIRTUAL_BOARD, MAX_CHAMBERS, MAX_ANALOG, 2, 4, 0x011F, 0}, NO_FAULT);
    for (int round = 0; round < 300000; round++) {
        uint8_t message[MAX_MESSAGE] = {0}, bytes[600];
        uint32_t length = plausible(core, message), kind = below(10);
        if (kind == 0) length = 1 + below(MAX_MESSAGE);
        if (kind <= 1) message[below(length)] = (uint8_t)below(256);
        size_t count = frame_make(message, length, bytes);

        Parser parser = {0};
        for (uint32_t i = 0; i + 1 < count; i++) assert(frame_take(&parser, bytes[i]) == 0);
        assert(frame_take(&parser, 0) == length && !memcmp(parser.bytes, message, length));

        if (kind == 2) bytes[below((uint32_t)count)] = (uint8_t)below(256);
        if (kind == 3) count = below((uint32_t)count);
        if (kind == 4) {
            count = below(sizeof bytes);
            for (uint32_t i = 0, lowest = below(2); i < count; i++) bytes[i] = (uint8_t)(lowest + below(256 - lowest));
        }
        core_receive(core, bytes, count);

        for (uint32_t i = 0; i < MAX_CHAMBERS; i++) {
            core->pins.signal[i] = below(5000) ? (float)below(100) * 1e-4f : odd_number();
        }
        core->pins.stop = !below(1000);
        core_tick(core);
        core_transmit(core, bytes, below(40));

        assert(core->pins.pressurize == (core->state == ARMED) && core->settings.chambers <= MAX_CHAMBERS);
        assert(!core->stop || core->state == FAULTED);
        assert(core->head - core->tail <= OUTBOX_SIZE && core->pins.light >= 0.0f && core->pins.light <= 1.0f);
        for (uint32_t i = 0; i < core->settings.chambers; i++) {
            float valve = core->pins.valve[i], target = core->chamber[i].target;
            assert(valve >= 0.0f && valve <= 1.0f && target >= 0.0f && target <= 1.0001f * core->settings.max_pressure);
            assert(core->state == ARMED || valve == ((core->settings.flags & FILLS_AT_0V) ? 1.0f : 0.0f));
            assert(!core->pins.fill[i] || (core->state == ARMED && !core->pins.vent[i]));
            assert(core->state == ARMED || core->pins.vent[i] == STAYS_OPEN);
        }
        armed += core->state == ARMED;
        faulted += core->state == FAULTED;
    }
    printf("%u %u %u\n", armed, faulted, core->parser.rejected);
    free(core);
}
