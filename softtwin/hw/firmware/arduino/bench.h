/* A bench on an Arduino: what lies between the core and the pins. avr.c or sketch.ino supplies the pins. */
#ifndef BENCH_H
#define BENCH_H

#include "core.h"

/* The order of OUTPUT_PINS in board.h. A high pin powers its coil or motor. */
enum { DUMP_OUTPUT, PUMP_OUTPUT, FILL_OUTPUTS, VENT_OUTPUTS = FILL_OUTPUTS + MAX_CHAMBERS };

extern Core core;

/* Start vented, and tell the host that the bootloader has ended. */
void bench_start(uint8_t fault);
/* Read the sensors, run the core, and set the regulators. Call it once for every TICK_MS. */
void bench_tick(void);
/* Switch the dump valves, the pump and the solenoids. Call it every millisecond. It may interrupt `bench_tick`. */
void bench_switch(void);
/* Vent at once, whatever the core says, until its next tick. */
void bench_cut(void);

/* The board supplies these. None may wait without a time limit. */
void write_output(uint8_t output, bool high);
bool stop_is_open(void);
/* Return 0 to 1023 for one of ANALOG_PINS, or -1 if the converter does not answer. */
int16_t read_analog(uint8_t input);
void write_pwm(uint8_t chamber, float duty);
/* Return whether the device acknowledged every byte. */
bool write_i2c(uint8_t address, const uint8_t *bytes, uint8_t count);

#endif
