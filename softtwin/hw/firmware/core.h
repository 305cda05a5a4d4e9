/* The portable core: pressure loops, limits and protocol. It touches no hardware. See docs/protocol.md. */
#ifndef CORE_H
#define CORE_H

#include "frame.h"

#define PROTOCOL_VERSION 2u
#define RESPONSE_TIME 0.5f     /* The default response time, in s. */
#define MAX_RESPONSE_TIME 3.0f /* The longest, which only a regulator may be given. */
#define MAX_PERIOD 200u        /* The longest period of the solenoids' PWM, in ms. */
#define STAYS_OPEN 255u        /* A pulse that lasts until the next period. */

enum { HELLO = 1, CONFIGURE, ARM, SETPOINTS, VENT, IDENTITY = 0x81, TELEMETRY };
enum { BOOTED, READY, ARMED, FAULTED };
enum {
    NO_FAULT, LINK_SILENT, OVER_PRESSURE, SENSOR_BROKEN, NOT_FINITE, EMERGENCY_STOP,
    RUNAWAY, NO_RESPONSE, BAD_SETTINGS, WATCHDOG, BOARD_FAILED, DAC_FAILED
};
enum { REGULATOR = 1, FILLS_AT_0V = 2, THREE_WAY = 4, FILL_AND_VENT = 8 }; /* Settings.flags */
enum { SOLENOIDS = THREE_WAY | FILL_AND_VENT };
enum { REAL_BOARD, VIRTUAL_BOARD, EMULATED_BOARD };

/* The body of IDENTITY: what a board is, and how it is wired. */
typedef struct {
    uint8_t kind, channels;
    uint8_t analog;       /* The number of spare analog inputs that it streams. */
    uint8_t tick;         /* The ms between two calls of `core_tick`. */
    uint16_t report_time; /* The ms between two reports: a multiple of `tick`. */
    uint16_t valves;      /* Bit k is set if it can drive valves whose Settings.flags are k. */
    uint32_t wiring;      /* A checksum of the pins that it was built for, or 0 if they are fixed. */
} Board;

/* The body of CONFIGURE. Pressures are in Pa gauge, and signals are shares of the converter's range. */
typedef struct {
    uint32_t session;
    uint16_t chambers, flags;
    uint16_t reported_stop, reported_fault; /* What the host has told its user of. Nothing else is cleared. */
    float max_pressure, trip_pressure, slew_rate, margin;
    float kp, ki, integral_limit, full_pressure;
    float sensor_gain, signal_low, signal_high, light;
    float response_time, tolerance;
    uint16_t period, min_pulse; /* Of the solenoids, in ms. */
    float sensor_offset[MAX_CHAMBERS];
} Settings;

/* The core's inputs and outputs. The board fills in the inputs before a tick, and applies the outputs after. */
typedef struct {
    float signal[MAX_CHAMBERS]; /* In: each sensor, from 0 to 1. */
    float analog[MAX_ANALOG];   /* In: each spare analog input, from 0 to 1. */
    uint32_t stop;              /* In: the emergency stop is pressed, or its wire is cut. */
    float valve[MAX_CHAMBERS];  /* Out: 0 to 1 for 0 to 10 V. */
    float light;                /* Out: the duty cycle of the cameras' LEDs. */
    uint32_t pressurize;        /* Out: 1 closes the dump valves and opens the supply, or runs the pump. */
    uint32_t period_begins;     /* Out: whether the solenoids' pulses start now. Venting ends them at once. */
    uint8_t fill[MAX_CHAMBERS]; /* Out: the ms for which each fill valve, or three-way valve, is powered. */
    uint8_t vent[MAX_CHAMBERS]; /* Out: the ms for which each vent valve is powered. */
} Pins;

typedef struct {
    float setpoint, target, integral, measured;
    float anchor;       /* The pressure when it last came nearer to a distant target. */
    float total;        /* The sum of the measurements in this period of a three-way valve. */
    float empty;        /* The pressure when `unanswered` was last 0. */
    uint16_t unanswered; /* The ms for which it has been filled while it reads empty and does not rise. */
    int8_t effort;      /* 1 while the loop fills it in earnest, 0 while both valves are closed, else -1. */
    uint16_t stalled;   /* The ms since `anchor` was set. */
    int8_t side;        /* 1 far below the target, -1 far above it, else 0. */
    uint8_t bad_ticks;  /* Consecutive ticks with a signal out of range. */
} Chamber;

typedef struct {
    Pins pins;
    Board board;
    Settings settings;
    Chamber chamber[MAX_CHAMBERS];
    Parser parser;
    float tick;            /* In s. */
    uint32_t time;         /* All other times are in ms. */
    uint16_t unfed, unheard, unreported;
    uint16_t grace, patience; /* For how long a pressure may go the wrong way, and fail to come nearer. */
    uint16_t phase;        /* The time since the solenoids' period began. */
    uint16_t samples;      /* The number of measurements in each chamber's `total`. */
    uint16_t unpressed;    /* The time for which the stop circuit has been closed, until it passes BOUNCE_TIME. */
    uint16_t presses;      /* Presses of the emergency stop since the boot. */
    uint16_t stop;         /* The number of the latched press, or 0. No fault hides or replaces it. */
    uint8_t needs_report;  /* Whether CONFIGURE must name `fault` to clear it. */
    uint8_t just_cleared;  /* The fault that CONFIGURE has cleared since the last tick. */
    uint16_t sent, received;
    uint8_t state, fault, fault_chamber, manual;
    uint8_t outbox[OUTBOX_SIZE];
    size_t head, tail;
} Core;

/* Start vented. `fault` says why it restarted, if it knows. */
void core_init(Core *core, const Board *board, uint8_t fault);
void core_receive(Core *core, const uint8_t *bytes, size_t count);
/* Call once for every `board.tick` ms that a hardware timer has counted. */
void core_tick(Core *core);
/* Move up to `room` bytes that wait to be sent into `bytes`, and return their number. */
size_t core_transmit(Core *core, uint8_t *bytes, size_t room);
/* Send IDENTITY. A board with a bootloader does so at its start, and the host keeps silent until then. */
void core_announce(Core *core);
/* Vent, and latch the fault unless one that needs a report is latched already. */
void core_trip(Core *core, uint8_t fault, size_t chamber);
uint32_t core_size(void);

/* Shared by control.c and protocol.c. */
void core_vent(Core *core);
void core_report(Core *core);
static inline uint16_t after_tick(const Core *core, uint16_t time) { return (uint16_t)(time + core->board.tick); }
/* This tests the exponent's bits, which is much quicker than arithmetic where that is done in software. */
static inline bool is_finite(float x) {
    union { float number; uint32_t bits; } value = {x};
    return (value.bits & 0x7F800000u) != 0x7F800000u;
}
static inline float clip(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

#endif
