/* The board layer for the Uno and the Mega, on their registers. docs/bench.md has the wiring.
 *
 * Timer 0 interrupts every millisecond. It times the solenoids' pulses, starts the converter, counts the ticks that are
 * due, and vents if the main loop stops. If interrupts stop too, the watchdog resets the board, and its pins float.
 */
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>
#include <avr/wdt.h>
#include <util/twi.h>

#include "bench.h"

#ifndef USART_RX_vect
#define USART_RX_vect USART0_RX_vect
#define USART_UDRE_vect USART0_UDRE_vect
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define RING_SIZE 128u        /* A power of two, below 256. */
#define BATCH 32u             /* The most bytes that pass between a ring and the core at once. */
#define MAX_LATE_MS 20u       /* The main loop counts as hung when it is further behind than this. */
#define HUNG_MARK 0x48554E47u /* Any value that memory is unlikely to hold at power-up. */

typedef struct {
    volatile uint8_t *port; /* PORTx. DDRx and PINx are the two registers before it. */
    uint8_t mask;
} Pin;

typedef struct {
    volatile uint8_t bytes[RING_SIZE], head, tail;
} Ring;

static const Pin outputs[] = {OUTPUT_PINS}, stop = STOP_PIN;
static const struct {
    Pin pin;
    uint8_t channel;
} inputs[] = {ANALOG_PINS};

/* The inputs are converted one after another, in the last milliseconds before each tick. */
#define SCAN_MS (COUNT(inputs) / 7u + 1u)
static volatile int16_t counts[COUNT(inputs)];
static volatile uint8_t converted, converter_failed;

static Ring inbox, outbox;
static volatile uint8_t inbox_is_due; /* A frame has ended, or a batch of bytes is waiting. */
static volatile uint8_t ticks_due, ticks_done;
/* The bootloaders clear the flag of a watchdog reset, or cause one themselves, so the cause is kept in memory. */
static volatile uint32_t hung __attribute__((section(".noinit")));

static uint8_t waiting(const Ring *ring) { return (uint8_t)(ring->head - ring->tail); }

static inline void put(Ring *ring, uint8_t byte) {
    ring->bytes[ring->head % RING_SIZE] = byte;
    ring->head++;
}

static inline uint8_t take(Ring *ring) {
    uint8_t byte = ring->bytes[ring->tail % RING_SIZE];
    ring->tail++;
    return byte;
}

void write_output(uint8_t output, bool high) {
    const Pin *pin = &outputs[output];
    *pin->port = (uint8_t)(high ? *pin->port | pin->mask : *pin->port & ~pin->mask);
}

bool stop_is_open(void) { return stop.port[-2] & stop.mask; }

static inline void convert(uint8_t input) {
    uint8_t channel = inputs[input].channel;
#ifdef MUX5
    ADCSRB = channel >= 8 ? _BV(MUX5) : 0;
#endif
    ADMUX = (uint8_t)(_BV(REFS0) | channel % 8u);
    ADCSRA = _BV(ADEN) | _BV(ADSC) | _BV(ADIE) | 7u; /* 125 kHz, so 104 µs, and 200 µs the first time. */
}

ISR(ADC_vect) {
    uint8_t input = converted;
    counts[input] = (int16_t)ADC;
    converted = ++input;
    if (input < COUNT(inputs)) convert(input);
}

int16_t read_analog(uint8_t input) {
    cli();
    int16_t count = converter_failed ? -1 : counts[input];
    sei();
    return count;
}

#ifdef PWM_PINS
static const struct {
    Pin pin;
    volatile uint8_t *control, *compare; /* TCCRnA, which TCCRnB follows, and the low byte of OCRnx. */
    uint8_t connect;                     /* The COMnx1 bit. */
} pwms[] = {PWM_PINS};

/* Phase-correct PWM, which can be fully off: 8 bits at 31 kHz on timer 2, and 10 bits at 7.8 kHz on the others. */
static void start_regulators(void) {
    for (uint8_t i = 0; i < COUNT(pwms); i++) {
        volatile uint8_t *control = pwms[i].control;
        write_pwm(i, 0.0f);
        control[0] = (uint8_t)(control[0] | pwms[i].connect | (control == &TCCR2A ? 1u : 3u));
        control[1] = 1;
        pwms[i].pin.port[-1] |= pwms[i].pin.mask;
    }
}

void write_pwm(uint8_t chamber, float duty) {
    bool wide = pwms[chamber].control != &TCCR2A;
    uint16_t steps = (uint16_t)(duty * (wide ? 1023.0f : 255.0f) + 0.5f);
    if (wide) pwms[chamber].compare[1] = (uint8_t)(steps >> 8);
    pwms[chamber].compare[0] = (uint8_t)steps;
}
#elif defined(DAC_ADDRESSES)
static void start_regulators(void) { TWBR = (F_CPU / 400000u - 16u) / 2u; }

/* Wait for a bit of the bus's control register. A try takes half a microsecond, and a byte on the bus 23. */
static bool await(uint8_t mask, uint8_t value) {
    for (uint8_t tries = 200; tries; tries--) {
        if ((TWCR & mask) == value) return true;
    }
    return false;
}

static bool i2c_step(uint8_t command, uint8_t expected) {
    TWCR = (uint8_t)(_BV(TWINT) | _BV(TWEN) | command);
    return await(_BV(TWINT), _BV(TWINT)) && TW_STATUS == expected;
}

static bool i2c_send(uint8_t byte, uint8_t expected) {
    TWDR = byte;
    return i2c_step(0, expected);
}

bool write_i2c(uint8_t address, const uint8_t *bytes, uint8_t count) {
    bool sent = i2c_step(_BV(TWSTA), TW_START) && i2c_send((uint8_t)(address << 1), TW_MT_SLA_ACK);
    for (uint8_t i = 0; sent && i < count; i++) sent = i2c_send(bytes[i], TW_MT_DATA_ACK);
    TWCR = _BV(TWINT) | _BV(TWEN) | _BV(TWSTO);
    if (await(_BV(TWSTO), 0) && sent) return true;
    TWCR = 0; /* This lets go of the bus, and the next write starts afresh. */
    return false;
}
#else
static void start_regulators(void) {}

void write_pwm(uint8_t chamber __attribute__((unused)), float duty __attribute__((unused))) {}
#endif

ISR(TIMER0_COMPA_vect) {
    static uint8_t milliseconds;
    if (++milliseconds == TICK_MS) {
        milliseconds = 0;
        converter_failed = converted != COUNT(inputs);
        ticks_due++;
    } else if (milliseconds == TICK_MS - SCAN_MS) {
        converted = 0;
        convert(0);
    }
    if ((uint8_t)(ticks_due - ticks_done) > MAX_LATE_MS / TICK_MS) {
        bench_cut();
        hung = HUNG_MARK;
        for (;;) {} /* The watchdog ends this. */
    }
    bench_switch();
}

ISR(USART_RX_vect) {
    uint8_t byte = UDR0;
    if (waiting(&inbox) < RING_SIZE) put(&inbox, byte);
    if (byte == 0 || waiting(&inbox) >= BATCH) inbox_is_due = true;
}

ISR(USART_UDRE_vect) {
    if (waiting(&outbox)) UDR0 = take(&outbox);
    else UCSR0B = _BV(RXCIE0) | _BV(RXEN0) | _BV(TXEN0);
}

static void start_peripherals(void) {
    for (uint8_t i = 0; i < COUNT(outputs); i++) {
        write_output(i, false);
        outputs[i].port[-1] |= outputs[i].mask;
    }
    /* With its pull-up, a cut wire reads as a pressed stop or a broken sensor. A floating pin would read anything. */
    *stop.port |= stop.mask;
    for (uint8_t i = 0; i < COUNT(inputs); i++) *inputs[i].pin.port |= inputs[i].pin.mask;
    start_regulators();

    UCSR0A = _BV(U2X0);
    UCSR0C = _BV(UCSZ01) | _BV(UCSZ00);
    UBRR0 = F_CPU / 8u / BAUD - 1u;
    UCSR0B = _BV(RXCIE0) | _BV(RXEN0) | _BV(TXEN0);

    TCCR0A = _BV(WGM01);
    TCCR0B = _BV(CS01) | _BV(CS00);
    OCR0A = F_CPU / 64u / 1000u - 1u;
    TIMSK0 = _BV(OCIE0A);
}

/* It takes only a few bytes at a time, so that a flood of them never holds a tick up. */
static void receive(void) {
    uint8_t bytes[BATCH], count = 0;
    inbox_is_due = false;
    while (count < sizeof bytes && waiting(&inbox)) bytes[count++] = take(&inbox);
    if (waiting(&inbox)) inbox_is_due = true;
    core_receive(&core, bytes, count);
}

static void transmit(void) {
    uint8_t bytes[BATCH];
    size_t count = core_transmit(&core, bytes, BATCH);
    for (size_t i = 0; i < count; i++) put(&outbox, bytes[i]);
    UCSR0B = _BV(RXCIE0) | _BV(RXEN0) | _BV(TXEN0) | _BV(UDRIE0);
}

static bool can_transmit(void) { return core.head != core.tail && waiting(&outbox) <= RING_SIZE - BATCH; }

static bool has_work(void) { return ticks_done != ticks_due || inbox_is_due || can_transmit(); }

/* The core runs only here, never in an interrupt. The watchdog is fed only by a whole tick. */
int main(void) {
    MCUSR = 0;
    wdt_enable(WDTO_60MS);
    start_peripherals();
    bench_start(hung == HUNG_MARK ? WATCHDOG : NO_FAULT);
    hung = 0;
    sleep_enable();
    for (;;) {
        cli();
        while (!has_work()) {
            sei(); /* This takes effect after the next instruction, so no interrupt is slept through. */
            sleep_cpu();
            __asm volatile("nop");
            cli();
        }
        sei();
        if (ticks_done != ticks_due) {
            bench_tick();
            ticks_done++;
            wdt_reset();
        }
        if (inbox_is_due) receive();
        if (can_transmit()) transmit();
    }
}
