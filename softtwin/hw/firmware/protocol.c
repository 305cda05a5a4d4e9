/* The messages. Their structs are laid out as on the wire: little-endian, with no padding. */
#include "core.h"

#define QUIET_TIME 1000u /* Telemetry ends this many ms after the host's last frame. */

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
        Board identity;
        struct {
            uint32_t time, session;
            uint16_t received, unheard, rejected;
            uint8_t state, fault, fault_chamber, needs_report;
            uint16_t stop;
            float values[2 * MAX_CHAMBERS + MAX_ANALOG];
        } telemetry;
    };
} Message;

_Static_assert(offsetof(Message, telemetry.values) == 24 && offsetof(Settings, sensor_offset) == 72 &&
               sizeof(Board) == 12, "the layout is the protocol");
_Static_assert(sizeof(Message) <= MAX_MESSAGE && MAX_FRAME <= OUTBOX_SIZE, "every message fits the buffers");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

/* Queue a message, or drop it whole if the line is backed up. */
static void send(Core *core, Message *message, uint8_t type, size_t size) {
    uint8_t frame[MAX_FRAME];
    message->header = (Header){PROTOCOL_VERSION, type, ++core->sent};
    size_t length = frame_make((const uint8_t *)message, sizeof(Header) + size, frame);
    if (core->head - core->tail + length > OUTBOX_SIZE) return;
    size_t head = core->head;
    for (size_t i = 0; i < length; i++) core->outbox[head++ % OUTBOX_SIZE] = frame[i];
    core->head = head;
}

size_t core_transmit(Core *core, uint8_t *bytes, size_t room) {
    size_t tail = core->tail, count = core->head - tail < room ? core->head - tail : room;
    for (size_t i = 0; i < count; i++) bytes[i] = core->outbox[tail++ % OUTBOX_SIZE];
    core->tail = tail;
    return count;
}

void core_announce(Core *core) {
    Message message = {.identity = core->board};
    send(core, &message, IDENTITY, sizeof message.identity);
}

void core_report(Core *core) {
    core->unreported = after_tick(core, core->unreported);
    if (core->unreported >= core->board.report_time) core->unreported = 0;
    if (core->unheard >= QUIET_TIME) return;
    if (core->unreported == 0) {
        size_t chambers = core->settings.chambers, analog = core->board.analog;
        Message message = {.telemetry = {
            core->time, core->settings.session, core->received, core->unheard,
            (uint16_t)core->parser.rejected, core->state, core->fault, core->fault_chamber, core->needs_report,
            core->stop, {0},
        }};
        for (size_t i = 0; i < chambers; i++) {
            message.telemetry.values[i] = core->chamber[i].target;
            message.telemetry.values[chambers + i] = core->chamber[i].measured;
        }
        for (size_t i = 0; i < analog; i++) message.telemetry.values[2 * chambers + i] = core->pins.analog[i];
        send(core, &message, TELEMETRY, 20u + 8u * chambers + 4u * analog);
    }
    core->unheard = after_tick(core, core->unheard);
}

static bool can_drive(const Board *board, const Settings *s) {
    if (s->flags > FILL_AND_VENT || !(board->valves >> s->flags & 1u)) return false;
    if ((s->flags & (REGULATOR | THREE_WAY)) && s->full_pressure < s->max_pressure) return false;
    return !(s->flags & SOLENOIDS) || (s->min_pulse > 0 && s->min_pulse <= s->period / 2 && s->period <= MAX_PERIOD &&
                                       s->period % board->tick == 0 && s->tolerance >= 0.0f);
}

static bool acceptable(const Core *core, const Settings *s) {
    float sum = s->max_pressure + s->trip_pressure + s->slew_rate + s->margin + s->kp + s->ki + s->integral_limit +
                s->full_pressure + s->sensor_gain + s->signal_low + s->signal_high + s->light + s->response_time +
                s->tolerance;
    if (s->session == 0 || s->chambers == 0 || s->chambers > core->board.channels || !is_finite(sum)) return false;
    float longest = (s->flags & REGULATOR) ? MAX_RESPONSE_TIME : RESPONSE_TIME;
    if (s->response_time < RESPONSE_TIME || s->response_time > longest) return false;
    for (size_t i = 0; i < s->chambers; i++) {
        float highest = s->sensor_gain * s->signal_high + s->sensor_offset[i];
        if (!is_finite(highest) || highest <= s->trip_pressure) return false; /* The trip must be within its range. */
    }
    return s->max_pressure > 0.0f && s->trip_pressure >= s->max_pressure && s->slew_rate > 0.0f && s->margin > 0.0f &&
           s->kp >= 0.0f && s->ki >= 0.0f && s->integral_limit >= 0.0f && s->sensor_gain > 0.0f &&
           s->light >= 0.0f && s->light <= 1.0f && can_drive(&core->board, s);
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
        core->patience = (uint16_t)(settings->response_time * 1e3f + 0.5f);
        core->grace = (uint16_t)(core->patience - (uint16_t)(RESPONSE_TIME * 1e3f));
        /* A pulse that has begun runs to its end, and the valve then takes time to close. */
        if (settings->flags & SOLENOIDS) core->grace = (uint16_t)(settings->period + 2u * settings->min_pulse);
        core_vent(core);
    } else {
        core->settings.session = settings->session;
        core_trip(core, BAD_SETTINGS, 0);
    }
}

static void arm(Core *core, uint32_t session, uint32_t manual) {
    if (core->state != READY || session != core->settings.session) return;
    if (manual && (core->settings.flags & (REGULATOR | THREE_WAY))) return; /* These cannot be closed. */
    core->state = ARMED;
    core->manual = manual != 0;
    core->unfed = 0;
}

static void command(Core *core, const float *setpoints) {
    for (size_t i = 0; i < core->settings.chambers && core->state == ARMED; i++) {
        if (!is_finite(setpoints[i])) core_trip(core, NOT_FINITE, i); /* First: NaN would pass through a clip. */
        else if (core->manual) core->chamber[i].setpoint = clip(setpoints[i], -1.0f, 1.0f);
        else core->chamber[i].setpoint = clip(setpoints[i], 0.0f, core->settings.max_pressure);
    }
    core->unfed = 0;
}

static void handle(Core *core, const Message *message, size_t size) {
    uint8_t type = message->header.type;
    uint16_t ahead = (uint16_t)(message->header.sequence - core->received);
    bool fresh = ahead != 0 && ahead < 0x8000u;
    if (type == HELLO) { /* In any version, so that the host can learn ours. */
        if (core->state == ARMED) core_trip(core, LINK_SILENT, 0); /* The host that armed us is gone. */
        core_announce(core);
    } else if (message->header.version != PROTOCOL_VERSION) {
        return;
    } else if (type == VENT) {
        core_vent(core);
    } else if (!fresh && core->settings.session != 0) {
        return;
    } else if (type == CONFIGURE && size >= offsetof(Settings, sensor_offset)) {
        if (size != offsetof(Settings, sensor_offset) + (uint32_t)4 * message->settings.chambers) return;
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

void core_receive(Core *core, const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t length = frame_take(&core->parser, bytes[i]);
        if (length < sizeof(Header) || length > sizeof(Message)) continue;
        Message message = {0};
        __builtin_memcpy(&message, core->parser.bytes, length);
        handle(core, &message, length - sizeof(Header));
    }
}
