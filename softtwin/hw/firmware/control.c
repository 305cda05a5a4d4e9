/* The 1 kHz pressure loops, and everything that vents them. */
#include "core.h"

#define TICK 1e-3f
#define LINK_TICKS 100u
#define BROKEN_TICKS 3u
#define BOUNCE_TICKS 10u

void core_init(Core *core, uint8_t board, uint8_t channels, uint8_t fault) {
    __builtin_memset(core, 0, sizeof *core);
    core->board = board;
    core->channels = channels;
    core->unheard = UINT16_MAX;
    core->unpressed = BOUNCE_TICKS;
    if (fault != NO_FAULT) core_trip(core, fault, 0);
}

uint32_t core_size(void) { return sizeof(Core); }

/* `opening` runs from -1 (vent) through 0 (a proportional valve is closed, at 5 V) to 1 (fill). */
static void drive(Core *core, uint32_t i, float opening) {
    core->pins.valve[i] = 0.5f + ((core->settings.flags & FILLS_AT_0V) ? -0.5f : 0.5f) * opening;
}

void core_vent(Core *core) {
    core->pins.pressurize = 0;
    for (uint32_t i = 0; i < core->channels; i++) {
        Chamber *chamber = &core->chamber[i];
        *chamber = (Chamber){.measured = chamber->measured, .bad_ticks = chamber->bad_ticks};
        drive(core, i, -1.0f);
    }
    if (core->state == ARMED) core->state = READY;
}

void core_trip(Core *core, uint8_t fault, uint32_t chamber) {
    /* A silent link is only a pause, the stop has its own latch, and a fault that is back at once was just reported. */
    bool needs_report = fault != LINK_SILENT && fault != EMERGENCY_STOP && fault != core->just_cleared;
    core_vent(core);
    core->state = FAULTED;
    if (core->fault != NO_FAULT && (core->needs_report || !needs_report || fault == core->fault)) return;
    core->fault = fault;
    core->fault_chamber = (uint8_t)chamber;
    core->needs_report = needs_report;
}

/* Each press is latched under a number of its own, so that the report of one cannot clear the next. */
static void sense_stop(Core *core) {
    if (!core->pins.stop) {
        if (core->unpressed < BOUNCE_TICKS) core->unpressed++;
        return;
    }
    if (core->unpressed >= (core->state == FAULTED ? BOUNCE_TICKS : 1u)) {
        core->presses = (uint16_t)(core->presses % UINT16_MAX + 1);
        core->stop = core->presses;
    }
    core->unpressed = 0;
    core_trip(core, EMERGENCY_STOP, 0);
}

static void sense(Core *core, uint32_t i) {
    const Settings *settings = &core->settings;
    Chamber *chamber = &core->chamber[i];
    float signal = core->pins.signal[i], pressure = settings->sensor_gain * signal + settings->sensor_offset[i];
    if (!is_finite(pressure)) {
        core_trip(core, NOT_FINITE, i);
    } else if (signal < settings->signal_low || signal > settings->signal_high) {
        /* The loop keeps the last good value, so that a cut wire never reads as an empty chamber. */
        if (++chamber->bad_ticks >= BROKEN_TICKS) core_trip(core, SENSOR_BROKEN, i);
    } else {
        chamber->bad_ticks = 0;
        chamber->measured = pressure;
        if (pressure > settings->trip_pressure) core_trip(core, OVER_PRESSURE, i);
    }
}

static uint32_t ticks_in(float seconds) { return (uint32_t)(seconds / TICK + 0.5f); }

/* A pressure far from its target must come nearer. This finds stuck valves and wrong tubes before the trip does.
 * A slow regulator may first go on the wrong way, for as long as its response time exceeds the usual one. */
static void supervise(Core *core, uint32_t i) {
    Chamber *chamber = &core->chamber[i];
    float margin = core->settings.margin, error = chamber->target - chamber->measured;
    float rise = chamber->measured - chamber->anchor;
    int32_t side = (error > margin) - (error < -margin);
    if (side == 0 || side != chamber->side || (float)side * rise > 0.25f * margin) {
        chamber->side = side;
        chamber->anchor = chamber->measured;
        chamber->stalled = 0;
    } else if (chamber->stalled < ticks_in(core->settings.response_time - RESPONSE_TIME)) {
        chamber->stalled++;
        if ((float)side * rise < 0.0f) chamber->anchor = chamber->measured;
    } else if (rise > 0.5f * margin) {
        core_trip(core, RUNAWAY, i);
    } else if (++chamber->stalled >= ticks_in(core->settings.response_time)) {
        core_trip(core, NO_RESPONSE, i);
    }
}

/* The same law as `_control` in physics/air/flow.py. A regulator is handed the slew-limited setpoint. */
static float control(const Settings *settings, Chamber *chamber) {
    float slew = settings->slew_rate * TICK, room = settings->integral_limit;
    chamber->target += clip(chamber->setpoint - chamber->target, -slew, slew);
    if (settings->flags & REGULATOR) return 2.0f * chamber->target / settings->regulator_span - 1.0f;
    float error = chamber->target - chamber->measured;
    float demand = settings->kp * error + chamber->integral;
    if (demand > -1.0f && demand < 1.0f) {
        chamber->integral = clip(chamber->integral + settings->ki * TICK * error, -room, room);
    }
    return demand;
}

void core_tick(Core *core) {
    uint32_t chambers = core->settings.chambers;
    sense_stop(core);
    for (uint32_t i = 0; i < chambers; i++) sense(core, i);
    if (core->state == ARMED && ++core->unfed >= LINK_TICKS) core_trip(core, LINK_SILENT, 0);
    for (uint32_t i = 0; i < chambers && core->state == ARMED; i++) {
        Chamber *chamber = &core->chamber[i];
        float opening = core->manual ? chamber->setpoint : control(&core->settings, chamber);
        if (!is_finite(opening)) {
            core_trip(core, NOT_FINITE, i);
        } else {
            drive(core, i, clip(opening, -1.0f, 1.0f));
            if (!core->manual) supervise(core, i);
        }
    }
    core->pins.pressurize = core->state == ARMED;
    core->just_cleared = NO_FAULT;
    core->ticks++;
    core_report(core);
}
