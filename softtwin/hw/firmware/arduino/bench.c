#include "bench.h"

Core core;

/* `bench_tick` hands these to `bench_switch`, which alone writes the outputs. Each is one byte, so atomic. */
static volatile uint8_t armed, pulses_wait;
static volatile uint8_t next_fill[MAX_CHAMBERS], next_vent[MAX_CHAMBERS];

void bench_start(uint8_t fault) {
    const Board board = {REAL_BOARD, MAX_CHAMBERS, ANALOG_INPUTS, TICK_MS, REPORT_MS, 1u << (VALVES), WIRING};
    core_init(&core, &board, fault);
    core_announce(&core);
}

static bool read_inputs(void) {
    core.pins.stop = stop_is_open();
    for (uint8_t i = 0; i < MAX_CHAMBERS + ANALOG_INPUTS; i++) {
        int16_t count = read_analog(i);
        if (count < 0) return false;
        float *signal = i < MAX_CHAMBERS ? &core.pins.signal[i] : &core.pins.analog[i - MAX_CHAMBERS];
        *signal = (float)count * (1.0f / 1023.0f);
    }
    return true;
}

static bool set_regulator(uint8_t i, float share) {
#ifdef DAC_ADDRESSES
    static const uint8_t addresses[] = {DAC_ADDRESSES};
    uint16_t code = (uint16_t)(share * 4095.0f + 0.5f);
    /* An MCP4725 takes the last two bytes. An MCP4728 is first told which channel to update, with no wait for LDAC. */
    const uint8_t bytes[] = {(uint8_t)(0x40u | (i % 4u) << 1), (uint8_t)(code >> 8), (uint8_t)code};
    return DAC_CHANNELS == 1 ? write_i2c(addresses[i], bytes + 1, 2) : write_i2c(addresses[i / DAC_CHANNELS], bytes, 3);
#else
    write_pwm(i, share);
    return true;
#endif
}

void bench_tick(void) {
    if (!read_inputs()) core_trip(&core, BOARD_FAILED, 0);
    core_tick(&core);
    if (!core.pins.pressurize) armed = false;
    if (VALVES == REGULATOR) {
        /* After a failure the others are still set, and so to zero. */
        for (uint8_t i = 0; i < MAX_CHAMBERS; i++) {
            if (!set_regulator(i, core.pins.valve[i])) core_trip(&core, DAC_FAILED, i);
        }
    } else if (core.pins.pressurize && core.pins.period_begins) {
        pulses_wait = false;
        for (uint8_t i = 0; i < MAX_CHAMBERS; i++) {
            next_fill[i] = core.pins.fill[i];
            next_vent[i] = core.pins.vent[i];
        }
        pulses_wait = true;
    }
    armed = core.pins.pressurize != 0;
}

/* Return whether a pulse is still on, and take a millisecond off it. */
static bool spend(uint8_t *left) {
    if (*left == 0) return false;
    if (*left != STAYS_OPEN) --*left;
    return true;
}

void bench_switch(void) {
    static uint8_t fill[MAX_CHAMBERS], vent[MAX_CHAMBERS];
    bool on = armed, begin = on && pulses_wait;
    write_output(DUMP_OUTPUT, on);
    write_output(PUMP_OUTPUT, on);
    if (VALVES == REGULATOR) return;
    if (begin) pulses_wait = false;
    for (uint8_t i = 0; i < MAX_CHAMBERS; i++) {
        if (begin || !on) {
            fill[i] = on ? next_fill[i] : 0;
            vent[i] = on ? next_vent[i] : STAYS_OPEN;
        }
        write_output((uint8_t)(FILL_OUTPUTS + i), spend(&fill[i]));
        if (VALVES == FILL_AND_VENT) write_output((uint8_t)(VENT_OUTPUTS + i), spend(&vent[i]));
    }
}

void bench_cut(void) {
    armed = false;
    bench_switch();
}
