/* The pressure loops, and everything that vents them. */
#include "core.h"

#define LINK_TIME 100u /* In ms. */
#define BOUNCE_TIME 10u
#define BROKEN_TICKS 3u
#define EMPTY 0.03f /* As shares of max_pressure: the most that a sensor in open air reads, and a clear rise. */
#define RISE 0.01f

void core_init(Core *core, const Board *board, uint8_t fault) {
    __builtin_memset(core, 0, sizeof *core);
    core->board = *board;
    core->tick = (float)board->tick * 1e-3f;
    core->unheard = UINT16_MAX;
    core->unpressed = BOUNCE_TIME;
    core_vent(core);
    if (fault != NO_FAULT) core_trip(core, fault, 0);
}

uint32_t core_size(void) { return sizeof(Core); }

/* `opening` runs from -1 (vent) through 0 (a proportional valve is closed, at 5 V) to 1 (fill). */
static void drive(Core *core, size_t i, float opening) {
    core->pins.valve[i] = 0.5f + ((core->settings.flags & FILLS_AT_0V) ? -0.5f : 0.5f) * opening;
}

void core_vent(Core *core) {
    core->pins.pressurize = 0;
    core->phase = core->samples = 0;
    for (size_t i = 0; i < core->board.channels; i++) {
        Chamber *chamber = &core->chamber[i];
        *chamber = (Chamber){.measured = chamber->measured, .bad_ticks = chamber->bad_ticks};
        core->pins.valve[i] = (core->settings.flags & FILLS_AT_0V) ? 1.0f : 0.0f;
        core->pins.fill[i] = 0;
        core->pins.vent[i] = STAYS_OPEN;
    }
    if (core->state == ARMED) core->state = READY;
}

void core_trip(Core *core, uint8_t fault, size_t chamber) {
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
        if (core->unpressed < BOUNCE_TIME) core->unpressed = after_tick(core, core->unpressed);
        return;
    }
    if (core->unpressed >= (core->state == FAULTED ? BOUNCE_TIME : 1u)) {
        core->presses = (uint16_t)(core->presses % UINT16_MAX + 1);
        core->stop = core->presses;
    }
    core->unpressed = 0;
    core_trip(core, EMERGENCY_STOP, 0);
}

static void sense(Core *core, size_t i) {
    const Settings *settings = &core->settings;
    Chamber *chamber = &core->chamber[i];
    float signal = core->pins.signal[i], pressure = settings->sensor_gain * signal + settings->sensor_offset[i];
    if (!is_finite(pressure)) {
        core_trip(core, NOT_FINITE, i);
    } else if (signal < settings->signal_low || signal > settings->signal_high) {
        /* The loop keeps the last good value, so that a cut wire never reads as an empty chamber. */
        if (chamber->bad_ticks < BROKEN_TICKS) chamber->bad_ticks++;
        if (chamber->bad_ticks == BROKEN_TICKS) core_trip(core, SENSOR_BROKEN, i);
    } else {
        chamber->bad_ticks = 0;
        chamber->measured = pressure;
        if (pressure > settings->trip_pressure) core_trip(core, OVER_PRESSURE, i);
    }
}

/* A pressure far from its target must come nearer. This finds stuck valves and wrong tubes before the trip does.
 * It may first go on the wrong way for the time `grace`, which slow regulators and solenoids need. */
static void supervise(Core *core, size_t i) {
    Chamber *chamber = &core->chamber[i];
    float margin = core->settings.margin, error = chamber->target - chamber->measured;
    int8_t side = error > margin ? 1 : error < -margin ? -1 : 0;
    float rise = side ? chamber->measured - chamber->anchor : 0.0f, approach = side < 0 ? -rise : rise;
    if (side == 0 || side != chamber->side || approach > 0.25f * margin) {
        chamber->side = side;
        chamber->anchor = chamber->measured;
        chamber->stalled = 0;
        return;
    }
    bool excused = chamber->stalled < core->grace;
    chamber->stalled = after_tick(core, chamber->stalled);
    if (excused) {
        if (approach < 0.0f) chamber->anchor = chamber->measured;
    } else if (rise > 0.5f * margin) {
        core_trip(core, RUNAWAY, i);
    } else if (chamber->stalled >= core->patience) {
        core_trip(core, NO_RESPONSE, i);
    }
}

/* A sensor that has slipped off its tube reads empty, so the loop fills without end, however near its target is.
 * A leak or a weak pump also keeps the loop filling, but not with an empty chamber. */
static void supervise_empty(Core *core, size_t i) {
    Chamber *chamber = &core->chamber[i];
    float highest = core->settings.max_pressure;
    if (chamber->unanswered == 0 || chamber->measured > chamber->empty + RISE * highest) {
        chamber->unanswered = 0;
        chamber->empty = chamber->measured;
    }
    if (chamber->effort < 0 || chamber->measured > EMPTY * highest) {
        if (chamber->unanswered) chamber->unanswered = (uint16_t)(chamber->unanswered - core->board.tick);
    } else if (chamber->effort > 0) {
        chamber->unanswered = after_tick(core, chamber->unanswered);
        if (chamber->unanswered >= core->patience) core_trip(core, NO_RESPONSE, i);
    }
}

/* Note whether this opening must move air, and return the opening to use. An integral grows until it does, past any
 * dead band. A fill valve's loop has none, so its unanswered pulses are lengthened before the sensor is blamed. */
static float insist(const Core *core, Chamber *chamber, float opening) {
    const Settings *settings = &core->settings;
    if (settings->flags & FILL_AND_VENT) {
        if (opening >= 0.0f && chamber->unanswered > core->patience / 2u) {
            opening = clip(2.0f * (float)chamber->unanswered / (float)core->patience - 1.0f, opening, 1.0f);
        }
        chamber->effort = opening > 0.0f ? 1 : opening < 0.0f ? -1 : 0;
    } else {
        float enough = (settings->flags & THREE_WAY) ? 0.5f : 0.9f * settings->integral_limit;
        chamber->effort = opening > enough && chamber->measured < chamber->target ? 1 : -1;
    }
    return opening;
}

/* The three laws below are the twin's, in physics/air. Each returns an opening from -1 (vent) to 1 (fill). */

/* PI for a proportional valve. A regulator is handed the target. */
static float analog_law(const Core *core, Chamber *chamber) {
    const Settings *settings = &core->settings;
    if (settings->flags & REGULATOR) return 2.0f * chamber->target / settings->full_pressure - 1.0f;
    float error = chamber->target - chamber->measured, room = settings->integral_limit;
    float demand = settings->kp * error + chamber->integral;
    if (demand > -1.0f && demand < 1.0f) {
        chamber->integral = clip(chamber->integral + settings->ki * core->tick * error, -room, room);
    }
    return demand;
}

/* A closed chamber holds its pressure, so this needs no integral, and both valves rest near the target. */
static float fill_and_vent_law(const Settings *settings, const Chamber *chamber) {
    if (chamber->target <= 0.0f) return -1.0f;
    float error = chamber->target - chamber->measured;
    return error > settings->tolerance || error < -settings->tolerance ? settings->kp * error : 0.0f;
}

/* A three-way valve always fills or vents, so its duty is fed forward, and PI acts on the mean of the ripple. */
static float three_way_law(const Core *core, Chamber *chamber) {
    const Settings *settings = &core->settings;
    float error = chamber->target - chamber->total / (float)core->samples;
    chamber->total = 0.0f;
    if (chamber->target <= 0.0f) return chamber->integral = 0.0f;
    float duty = chamber->target / settings->full_pressure + settings->kp * error + chamber->integral;
    if ((duty > 0.0f && duty < 1.0f) || (duty >= 1.0f) == (error < 0.0f)) {
        float step = settings->ki * ((float)settings->period * 1e-3f) * error;
        chamber->integral = clip(chamber->integral + step, -1.0f, 1.0f);
    }
    return duty;
}

/* Turn an opening into this period's pulse. No valve is given less than the least pulse that moves it. */
static void pulse(Core *core, size_t i, float opening) {
    uint16_t period = core->settings.period, least = core->settings.min_pulse, length = 0;
    if (core->settings.flags & THREE_WAY) {
        if (opening > 0.0f) length = (uint16_t)(opening * (float)period + 0.5f);
        length = length < least ? 0 : length > period - least ? period : length;
    } else if (opening != 0.0f) {
        float size = opening < 0.0f ? -opening : opening;
        length = (uint16_t)(least + (uint16_t)(size * (float)(period - least) + 0.5f));
    }
    uint8_t open = length == period ? STAYS_OPEN : (uint8_t)length;
    core->pins.fill[i] = opening > 0.0f ? open : 0;
    core->pins.vent[i] = opening > 0.0f ? 0 : open;
}

static void control(Core *core, size_t i, float slew) {
    const Settings *settings = &core->settings;
    Chamber *chamber = &core->chamber[i];
    bool solenoids = settings->flags & SOLENOIDS;
    bool by_sensor = !core->manual && !(settings->flags & REGULATOR); /* A regulator has a sensor of its own. */
    if (!core->manual) chamber->target += clip(chamber->setpoint - chamber->target, -slew, slew);
    if (settings->flags & THREE_WAY) chamber->total += chamber->measured;
    if (!solenoids || core->pins.period_begins) {
        float opening = core->manual                  ? chamber->setpoint
                        : !solenoids                  ? analog_law(core, chamber)
                        : settings->flags & THREE_WAY ? three_way_law(core, chamber)
                                                      : fill_and_vent_law(settings, chamber);
        if (!is_finite(opening)) {
            core_trip(core, NOT_FINITE, i);
            return;
        }
        if (by_sensor) opening = insist(core, chamber, opening);
        (solenoids ? pulse : drive)(core, i, clip(opening, -1.0f, 1.0f));
    }
    if (!core->manual) supervise(core, i);
    if (by_sensor) supervise_empty(core, i);
}

void core_tick(Core *core) {
    size_t chambers = core->settings.chambers;
    sense_stop(core);
    for (size_t i = 0; i < chambers; i++) sense(core, i);
    if (core->state == ARMED) core->unfed = after_tick(core, core->unfed);
    if (core->state == ARMED && core->unfed >= LINK_TIME) core_trip(core, LINK_SILENT, 0);

    float slew = core->settings.slew_rate * core->tick;
    core->pins.period_begins = core->phase == 0;
    core->samples++;
    for (size_t i = 0; i < chambers && core->state == ARMED; i++) control(core, i, slew);
    if (core->pins.period_begins) core->samples = 0;
    core->phase = after_tick(core, core->phase);
    if (core->state != ARMED || core->phase >= core->settings.period) core->phase = 0;

    core->pins.pressurize = core->state == ARMED;
    core->just_cleared = NO_FAULT;
    core->time += core->board.tick;
    core_report(core);
}
