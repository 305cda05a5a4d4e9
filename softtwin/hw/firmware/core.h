/* The portable core: pressure loops, limits and protocol. It touches no hardware. See docs/protocol.md. */
#ifndef CORE_H
#define CORE_H

#include "frame.h"

#define PROTOCOL_VERSION 2u
#define RESPONSE_TIME 0.5f     /* The default response time, in s. */
#define MAX_RESPONSE_TIME 3.0f /* The longest, which only a regulator may be given. */
#define MAX_CHAMBERS 24u
#define OUTBOX_SIZE 1024u /* A power of two. */

enum { HELLO = 1, CONFIGURE, ARM, SETPOINTS, VENT, IDENTITY = 0x81, TELEMETRY };
enum { BOOTED, READY, ARMED, FAULTED };
enum {
    NO_FAULT, LINK_SILENT, OVER_PRESSURE, SENSOR_BROKEN, NOT_FINITE, EMERGENCY_STOP,
    RUNAWAY, NO_RESPONSE, BAD_SETTINGS, WATCHDOG, BOARD_FAILED
};
enum { REGULATOR = 1, FILLS_AT_0V = 2 };     /* Settings.flags */
enum { REAL_BOARD, VIRTUAL_BOARD, EMULATED_BOARD };

/* The body of CONFIGURE. Pressures are in Pa gauge, and signals are shares of the converter's range. */
typedef struct {
    uint32_t session;
    uint16_t chambers, flags;
    uint16_t reported_stop, reported_fault; /* What the host has told its user of. Nothing else is cleared. */
    float max_pressure, trip_pressure, slew_rate, margin;
    float kp, ki, integral_limit, regulator_span;
    float sensor_gain, signal_low, signal_high, light;
    float response_time;
    float sensor_offset[MAX_CHAMBERS];
} Settings;

/* The core's inputs and outputs. The board fills in the inputs before a tick, and applies the outputs after. */
typedef struct {
    float signal[MAX_CHAMBERS]; /* In: each sensor, from 0 to 1. */
    uint32_t stop;              /* In: the emergency stop is pressed, or its wire is cut. */
    float valve[MAX_CHAMBERS];  /* Out: 0 to 1 for 0 to 10 V. */
    float light;                /* Out: the duty cycle of the cameras' LEDs. */
    uint32_t pressurize;        /* Out: 1 closes the dump valves and opens the supply. */
} Pins;

typedef struct {
    float setpoint, target, integral, measured;
    float anchor;       /* The pressure when it last came nearer to a distant target. */
    int32_t side;       /* 1 far below the target, -1 far above it, else 0. */
    uint32_t stalled;   /* Ticks since `anchor` was set. */
    uint32_t bad_ticks; /* Consecutive ticks with a signal out of range. */
} Chamber;

typedef struct {
    Pins pins;
    Settings settings;
    Chamber chamber[MAX_CHAMBERS];
    Parser parser;
    uint32_t ticks, unfed, unheard;
    uint32_t unpressed;    /* Ticks for which the stop circuit has been closed, up to BOUNCE_TICKS. */
    uint16_t presses;      /* Presses of the emergency stop since the boot. */
    uint16_t stop;         /* The number of the latched press, or 0. No fault hides or replaces it. */
    uint8_t needs_report;  /* Whether CONFIGURE must name `fault` to clear it. */
    uint8_t just_cleared;  /* The fault that CONFIGURE has cleared since the last tick. */
    uint16_t sent, received;
    uint8_t board, channels, state, fault, fault_chamber, manual;
    uint8_t outbox[OUTBOX_SIZE];
    uint32_t head, tail;
} Core;

/* Start vented, on a board with this many valve channels. `fault` says why it restarted, if it knows. */
void core_init(Core *core, uint8_t board, uint8_t channels, uint8_t fault);
void core_receive(Core *core, const uint8_t *bytes, uint32_t count);
/* Call once a millisecond. */
void core_tick(Core *core);
/* Move up to `room` bytes that wait to be sent into `bytes`, and return their number. */
uint32_t core_transmit(Core *core, uint8_t *bytes, uint32_t room);
/* Vent, and latch the fault unless one that needs a report is latched already. */
void core_trip(Core *core, uint8_t fault, uint32_t chamber);
uint32_t core_size(void);

/* Shared by control.c and protocol.c. */
void core_vent(Core *core);
void core_report(Core *core);
static inline bool is_finite(float x) { return x - x == 0.0f; }
static inline float clip(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

#endif
