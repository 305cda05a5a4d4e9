/* The messages. Their structs are laid out as on the wire: little-endian, with no padding. */
#include <stddef.h>

#include "core.h"

#define TELEMETRY_TICKS 5u
#define QUIET_TICKS 1000u /* Telemetry ends this long after the host's last frame. */

typedef struct {
    uint8_t version, type;
    uint16_t sequence;
} Header;

typedef struct {
    Header header;
    union {
        Settings settings;
        struct { uint32_t session, manual; } arm;
        float setpoints[MAX_CHAMBERS];
        struct { uint8_t board, channels; } identity;
        struct {
            uint32_t ticks, session;
            uint16_t received, unheard, rejected;
            uint8_t state, fault, fault_chamber, needs_report;
            uint16_t stop;
            float values[2 * MAX_CHAMBERS];
        } telemetry;
    };
} Message;

_Static_assert(sizeof(Message) == 216 && offsetof(Settings, sensor_offset) == 64, "the layout is the protocol");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

/* Queue a message, or drop it whole if the line is backed up. */
static void send(Core *core, Message *message, uint8_t type, uint32_t size) {
    uint8_t frame[MAX_FRAME];
    message->header = (Header){PROTOCOL_VERSION, type, ++core->sent};
    uint32_t length = frame_make((const uint8_t *)message, (uint32_t)sizeof(Header) + size, frame);
    if (core->head - core->tail + length > OUTBOX_SIZE) return;
    for (uint32_t i = 0; i < length; i++) core->outbox[core->head++ % OUTBOX_SIZE] = frame[i];
}

uint32_t core_transmit(Core *core, uint8_t *bytes, uint32_t room) {
    uint32_t count = 0;
    while (count < room && core->tail != core->head) bytes[count++] = core->outbox[core->tail++ % OUTBOX_SIZE];
    return count;
}

void core_report(Core *core) {
    if (core->unheard >= QUIET_TICKS) return;
    if (core->ticks % TELEMETRY_TICKS == 0) {
        uint32_t chambers = core->settings.chambers;
        Message message = {.telemetry = {
            core->ticks, core->settings.session, core->received, (uint16_t)core->unheard,
            (uint16_t)core->parser.rejected, core->state, core->fault, core->fault_chamber, core->needs_report,
            core->stop, {0},
        }};
        for (uint32_t i = 0; i < chambers; i++) {
            message.telemetry.values[i] = core->chamber[i].target;
            message.telemetry.values[chambers + i] = core->chamber[i].measured;
        }
        send(core, &message, TELEMETRY, 20u + 8u * chambers);
    }
    core->unheard++;
}

static bool acceptable(const Core *core, const Settings *s) {
    float sum = s->max_pressure + s->trip_pressure + s->slew_rate + s->margin + s->kp + s->ki + s->integral_limit +
                s->regulator_span + s->sensor_gain + s->signal_low + s->signal_high + s->light + s->response_time;
    if (s->session == 0 || s->chambers == 0 || s->chambers > core->channels || !is_finite(sum)) return false;
    float longest = (s->flags & REGULATOR) ? MAX_RESPONSE_TIME : RESPONSE_TIME;
    if (s->response_time < RESPONSE_TIME || s->response_time > longest) return false;
    for (uint32_t i = 0; i < s->chambers; i++) {
        float highest = s->sensor_gain * s->signal_high + s->sensor_offset[i];
        if (!is_finite(highest) || highest <= s->trip_pressure) return false; /* The trip must be within its range. */
    }
    return s->max_pressure > 0.0f && s->trip_pressure >= s->max_pressure && s->slew_rate > 0.0f && s->margin > 0.0f &&
           s->kp >= 0.0f && s->ki >= 0.0f && s->integral_limit >= 0.0f && s->sensor_gain > 0.0f &&
           s->light >= 0.0f && s->light <= 1.0f && (!(s->flags & REGULATOR) || s->regulator_span >= s->max_pressure);
}

/* Only a new session clears a latch, so no repeated or delayed frame can. What the host has not reported stays. */
static void configure(Core *core, const Settings *settings) {
    if (core->state == ARMED || settings->session == core->settings.session) return;
    if (core->stop == settings->reported_stop) core->stop = 0;
    if (core->fault != NO_FAULT && (!core->needs_report || core->fault == settings->reported_fault)) {
        core->just_cleared = core->fault;
        core->fault = NO_FAULT;
        core->fault_chamber = core->needs_report = 0;
    }
    core->state = core->stop || core->fault != NO_FAULT ? FAULTED : READY;
    if (acceptable(core, settings)) {
        core->settings = *settings;
        core->pins.light = settings->light;
        core_vent(core);
    } else {
        core->settings.session = settings->session;
        core_trip(core, BAD_SETTINGS, 0);
    }
}

static void arm(Core *core, uint32_t session, uint32_t manual) {
    if (core->state != READY || session != core->settings.session) return;
    if (manual && (core->settings.flags & REGULATOR)) return;
    core->state = ARMED;
    core->manual = manual != 0;
    core->unfed = 0;
}

static void command(Core *core, const float *setpoints) {
    for (uint32_t i = 0; i < core->settings.chambers && core->state == ARMED; i++) {
        if (!is_finite(setpoints[i])) core_trip(core, NOT_FINITE, i); /* First: NaN would pass through a clip. */
        else if (core->manual) core->chamber[i].setpoint = clip(setpoints[i], -1.0f, 1.0f);
        else core->chamber[i].setpoint = clip(setpoints[i], 0.0f, core->settings.max_pressure);
    }
    core->unfed = 0;
}

static void handle(Core *core, const Message *message, uint32_t size) {
    uint8_t type = message->header.type;
    uint16_t ahead = (uint16_t)(message->header.sequence - core->received);
    bool fresh = ahead != 0 && ahead < 0x8000u;
    if (type == HELLO) { /* In any version, so that the host can learn ours. */
        if (core->state == ARMED) core_trip(core, LINK_SILENT, 0); /* The host that armed us is gone. */
        Message reply = {.identity = {core->board, core->channels}};
        send(core, &reply, IDENTITY, sizeof reply.identity);
    } else if (message->header.version != PROTOCOL_VERSION) {
        return;
    } else if (type == VENT) {
        core_vent(core);
    } else if (!fresh && core->settings.session != 0) {
        return;
    } else if (type == CONFIGURE && size >= offsetof(Settings, sensor_offset)) {
        if (size != offsetof(Settings, sensor_offset) + 4u * message->settings.chambers) return;
        configure(core, &message->settings);
    } else if (type == ARM && size == sizeof message->arm) {
        arm(core, message->arm.session, message->arm.manual);
    } else if (type == SETPOINTS && size == 4u * core->settings.chambers) {
        command(core, message->setpoints);
    } else if (core->settings.session != 0) { /* After a restart, any frame starts the telemetry that tells of it. */
        return;
    }
    core->received = message->header.sequence;
    core->unheard = 0;
}

void core_receive(Core *core, const uint8_t *bytes, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        uint32_t length = frame_take(&core->parser, bytes[i]);
        if (length < sizeof(Header) || length > sizeof(Message)) continue;
        Message message = {0};
        __builtin_memcpy(&message, core->parser.bytes, length);
        handle(core, &message, length - (uint32_t)sizeof(Header));
    }
}
