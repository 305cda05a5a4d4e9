// softtwin's firmware on Arduino's own functions, for boards other than the Uno and the Mega.
// `softtwin rig flash --sketch` wrote this folder from the rig's file. Write it again when the pins there change.
#include <Wire.h>

extern "C" {
#include "bench.h"
}

// Only a watchdog vents the bench if this program hangs, and each kind of board has its own.
#ifdef __AVR__
#include <avr/wdt.h>
static void start_watchdog() { wdt_enable(WDTO_60MS); }
static void feed_watchdog() { wdt_reset(); }
#else
#error "Fill in the two functions below for your board's watchdog, with a timeout of about 60 ms, and delete this line."
static void start_watchdog() {}
static void feed_watchdog() {}
#endif

static const uint8_t outputs[] = {OUTPUT_PINS}, inputs[] = {ANALOG_PINS};
static uint32_t ticked_at, switched_at;

void write_output(uint8_t output, bool high) { digitalWrite(outputs[output], high ? HIGH : LOW); }

bool stop_is_open() { return digitalRead(STOP_PIN) == HIGH; }

int16_t read_analog(uint8_t input) { return analogRead(inputs[input]); }

#ifdef PWM_PINS
static const uint8_t pwms[] = {PWM_PINS};
void write_pwm(uint8_t chamber, float duty) { analogWrite(pwms[chamber], (int)(duty * 255.0f + 0.5f)); }
#else
void write_pwm(uint8_t, float) {}
#endif

bool write_i2c(uint8_t address, const uint8_t *bytes, uint8_t count) {
    Wire.beginTransmission(address);
    Wire.write(bytes, count);
    return Wire.endTransmission() == 0;
}

void setup() {
    for (uint8_t pin : outputs) pinMode(pin, OUTPUT);
    bench_cut();
    pinMode(STOP_PIN, INPUT_PULLUP);
    // Many boards turn this pull-up off to read the pin. Fit 100 kΩ from each sensor's pin to the board's supply.
    for (uint8_t pin : inputs) pinMode(pin, INPUT_PULLUP);
#ifndef __AVR__
    analogReadResolution(10);
#endif
#ifdef DAC_ADDRESSES
    Wire.begin();
    Wire.setClock(400000);
#ifdef __AVR__
    Wire.setWireTimeout(1000, true);  // Elsewhere the watchdog ends a hung bus.
#endif
#endif
    Serial.begin(BAUD);
    start_watchdog();
    bench_start(NO_FAULT);
    ticked_at = switched_at = millis();
}

// The hardware timer behind `millis` sets all times, however long one pass takes.
void loop() {
    if (millis() - ticked_at >= TICK_MS) {
        ticked_at += TICK_MS;
        bench_tick();
        if (millis() - ticked_at < 4 * TICK_MS) feed_watchdog();  // A board that cannot keep up is reset.
        if (core.pins.period_begins) switched_at = millis() - 1;  // New pulses count from now.
    }
    for (; switched_at != millis(); switched_at++) bench_switch();
    uint8_t bytes[16];
    size_t count = 0;
    while (count < sizeof bytes && Serial.available()) bytes[count++] = Serial.read();
    core_receive(&core, bytes, count);
    count = core_transmit(&core, bytes, sizeof bytes);
    if (count) Serial.write(bytes, count);
}
