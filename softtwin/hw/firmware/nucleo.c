/* The board layer for the Nucleo-F413ZH. docs/hardware.md has the wiring.
 *
 * With -DEMULATED it runs on QEMU's netduinoplus2, which has the same core, USART3 and timers, but a fixed
 * 168 MHz clock and no working clock tree, ADC, GPIO or watchdog. Each sensor then reads its own target.
 */
#include <stddef.h>

#include "core.h"

#define REG(address) (*(volatile uint32_t *)(address))
#define BIT(n) (1u << (n))

#define RCC_CR REG(0x40023800u)
#define RCC_PLLCFGR REG(0x40023804u)
#define RCC_CFGR REG(0x40023808u)
#define RCC_AHB1ENR REG(0x40023830u)
#define RCC_APB1ENR REG(0x40023840u)
#define RCC_APB2ENR REG(0x40023844u)
#define RCC_CSR REG(0x40023874u)
#define FLASH_ACR REG(0x40023C00u)
#define PWR_CR REG(0x40007000u)
#define IWDG_KR REG(0x40003000u)
#define IWDG_PR REG(0x40003004u)
#define IWDG_RLR REG(0x40003008u)
#define USART3_SR REG(0x40004800u)
#define USART3_DR REG(0x40004804u)
#define USART3_BRR REG(0x40004808u)
#define USART3_CR1 REG(0x4000480Cu)
#define ADC_SR REG(0x40012000u)
#define ADC_CR2 REG(0x40012008u)
#define ADC_SMPR1 REG(0x4001200Cu)
#define ADC_SMPR2 REG(0x40012010u)
#define ADC_SQR3 REG(0x40012034u)
#define ADC_DR REG(0x4001204Cu)
#define ADC_CCR REG(0x40012304u)
#define SYSTICK_CTRL REG(0xE000E010u)
#define SYSTICK_LOAD REG(0xE000E014u)
#define SYSTICK_VAL REG(0xE000E018u)
#define NVIC_ISER1 REG(0xE000E104u)
#define SCB_AIRCR REG(0xE000ED0Cu)
#define SCB_CPACR REG(0xE000ED88u)

#define TIM1 0x40010000u
#define TIM3 0x40000400u
#define TIM4 0x40000800u
#define TIM_CR1(timer) REG(timer)
#define TIM_EGR(timer) REG((timer) + 0x14u)
#define TIM_CCMR1(timer) REG((timer) + 0x18u)
#define TIM_CCMR2(timer) REG((timer) + 0x1Cu)
#define TIM_CCER(timer) REG((timer) + 0x20u)
#define TIM_ARR(timer) REG((timer) + 0x2Cu)
#define TIM_CCR(timer, channel) REG((timer) + 0x30u + 4u * (channel))
#define TIM1_BDTR REG(TIM1 + 0x44u)

#define GPIOA 0x40020000u
#define GPIOB 0x40020400u
#define GPIOC 0x40020800u
#define GPIOD 0x40020C00u
#define GPIOE 0x40021000u
#define GPIO_MODER(port) REG(port)
#define GPIO_PUPDR(port) REG((port) + 0x0Cu)
#define GPIO_IDR(port) REG((port) + 0x10u)
#define GPIO_BSRR(port) REG((port) + 0x18u)
#define GPIO_AFR(port, pin) REG((port) + 0x20u + 4u * ((pin) / 8u))
enum { INPUT, OUTPUT, ALTERNATE, ANALOG };

#define CHANNELS 9u
#define DUMP_PIN 9u   /* PE9 */
#define STOP_PIN 11u  /* PE11 */
#define ARMED_LED 0u  /* PB0, green */
#define FAULT_LED 14u /* PB14, red */
#define USART3_IRQ 39u
#define BAUD 921600u
#define PWM_STEPS 4096u /* 23.4 kHz */
#define INBOX_SIZE 512u /* A power of two. */

typedef struct {
    uint32_t timer, channel, port, pin;
} Pwm;

static const Pwm valves[CHANNELS] = {
    {TIM4, 1, GPIOD, 12}, {TIM4, 2, GPIOD, 13}, {TIM4, 3, GPIOD, 14}, {TIM3, 1, GPIOC, 6},  {TIM3, 2, GPIOC, 7},
    {TIM3, 3, GPIOC, 8},  {TIM3, 4, GPIOC, 9},  {TIM1, 3, GPIOE, 13}, {TIM1, 4, GPIOE, 14},
};
static const Pwm light = {TIM4, 4, GPIOD, 15};
static const struct {
    uint32_t port, pin, input;
} sensors[CHANNELS] = {
    {GPIOA, 3, 3},  {GPIOC, 0, 10}, {GPIOC, 3, 13}, {GPIOC, 1, 11}, {GPIOC, 4, 14},
    {GPIOC, 5, 15}, {GPIOC, 2, 12}, {GPIOB, 1, 9},  {GPIOA, 4, 4},
};

static Core core;
static volatile uint8_t inbox[INBOX_SIZE];
static volatile uint32_t inbox_head, inbox_tail, ticks_due;
static uint32_t clock_hz = 16000000u, apb1_hz = 16000000u;

#ifdef EMULATED
#define BOARD EMULATED_BOARD

static bool start_clock(void) {
    clock_hz = 168000000u;
    return true;
}

static bool read_inputs(void) {
    for (uint32_t i = 0; i < core.settings.chambers; i++) {
        core.pins.signal[i] = (core.chamber[i].target - core.settings.sensor_offset[i]) / core.settings.sensor_gain;
    }
    return true;
}
#else
#define BOARD REAL_BOARD
#define SAMPLES 4u

/* Every wait is bounded, so that a dead peripheral becomes a fault that the host hears of. */
static bool await(volatile uint32_t *reg, uint32_t mask, uint32_t value, uint32_t tries) {
    while ((*reg & mask) != value) {
        if (tries-- == 0) return false;
    }
    return true;
}

/* 96 MHz from the ST-LINK's 8 MHz, with APB1 at half of it. On failure the 16 MHz internal clock stays. */
static bool start_clock(void) {
    PWR_CR |= 3u << 14; /* Voltage scale 1. */
    RCC_CR |= BIT(18);  /* HSE bypass, */
    RCC_CR |= BIT(16);  /* then HSE on. */
    if (!await(&RCC_CR, BIT(17), BIT(17), 200000u)) return false;
    RCC_PLLCFGR = 8u | 384u << 6 | 1u << 16 | BIT(22) | 8u << 24 | 2u << 28; /* M 8, N 384, P 4, HSE, Q 8, R 2. */
    RCC_CR |= BIT(24);
    if (!await(&RCC_CR, BIT(25), BIT(25), 200000u)) return false;
    FLASH_ACR = 3u | BIT(8) | BIT(9) | BIT(10); /* Three wait states, prefetch and both caches. */
    if (!await(&FLASH_ACR, 15u, 3u, 1000u)) return false;
    RCC_CFGR = 4u << 10; /* Halve APB1 first: it must never pass 50 MHz. */
    RCC_CFGR |= 2u;
    if (!await(&RCC_CFGR, 3u << 2, 2u << 2, 200000u)) return false;
    clock_hz = 96000000u;
    apb1_hz = clock_hz / 2u;
    return true;
}

static bool read_inputs(void) {
    core.pins.stop = (GPIO_IDR(GPIOE) >> STOP_PIN) & 1u;
    for (uint32_t i = 0; i < CHANNELS; i++) {
        uint32_t sum = 0;
        ADC_SQR3 = sensors[i].input;
        for (uint32_t sample = 0; sample < SAMPLES; sample++) {
            ADC_CR2 |= BIT(30);
            if (!await(&ADC_SR, BIT(1), BIT(1), 2000u)) return false;
            sum += ADC_DR & 0xFFFu;
        }
        core.pins.signal[i] = (float)sum / (4095.0f * SAMPLES);
    }
    return true;
}
#endif

static void set_mode(uint32_t port, uint32_t pin, uint32_t mode) {
    GPIO_MODER(port) = (GPIO_MODER(port) & ~(3u << 2u * pin)) | mode << 2u * pin;
}

static void set_pin(uint32_t port, uint32_t pin, bool high) { GPIO_BSRR(port) = BIT(high ? pin : pin + 16u); }

static void set_function(uint32_t port, uint32_t pin, uint32_t function) {
    uint32_t shift = 4u * (pin % 8u);
    GPIO_AFR(port, pin) = (GPIO_AFR(port, pin) & ~(15u << shift)) | function << shift;
    set_mode(port, pin, ALTERNATE);
}

static void start_timer(uint32_t timer) {
    TIM_ARR(timer) = PWM_STEPS - 1u;
    TIM_CCMR1(timer) = TIM_CCMR2(timer) = 0x6868u; /* PWM mode 1 with preload, on all four channels. */
    TIM_CCER(timer) = 0x1111u;
    TIM_EGR(timer) = BIT(0);
    TIM_CR1(timer) = BIT(7) | BIT(0);
}

static void start_pwm(const Pwm *pwm) { set_function(pwm->port, pwm->pin, pwm->timer == TIM1 ? 1u : 2u); }

static void set_pwm(const Pwm *pwm, float duty) {
    TIM_CCR(pwm->timer, pwm->channel) = (uint32_t)(duty * PWM_STEPS + 0.5f);
}

static void start_peripherals(void) {
    set_pin(GPIOE, DUMP_PIN, false);
    set_mode(GPIOE, DUMP_PIN, OUTPUT);
    GPIO_PUPDR(GPIOE) |= 1u << 2u * STOP_PIN; /* Pulled up: only a closed switch to ground lets the rig run. */
    set_mode(GPIOB, ARMED_LED, OUTPUT);
    set_mode(GPIOB, FAULT_LED, OUTPUT);

    for (uint32_t i = 0; i < CHANNELS; i++) set_mode(sensors[i].port, sensors[i].pin, ANALOG);
    ADC_CCR = 1u << 16;      /* 24 MHz. */
    ADC_SMPR1 = 0444444u;    /* 84 cycles on inputs 10 to 15, */
    ADC_SMPR2 = 04444444444u; /* and on 0 to 9. */
    ADC_CR2 = BIT(0);

    start_timer(TIM1);
    start_timer(TIM3);
    start_timer(TIM4);
    TIM1_BDTR = BIT(15); /* Only this timer's outputs have a master switch. */
    start_pwm(&light);

    set_function(GPIOD, 8, 7); /* USART3 */
    set_function(GPIOD, 9, 7);
    USART3_BRR = (apb1_hz + BAUD / 2u) / BAUD;
    USART3_CR1 = BIT(13) | BIT(5) | BIT(3) | BIT(2); /* On, with the receive interrupt, both ways. */
    NVIC_ISER1 = BIT(USART3_IRQ - 32u);

    SYSTICK_LOAD = clock_hz / 1000u - 1u;
    SYSTICK_VAL = 0;
    SYSTICK_CTRL = 7u;

    IWDG_KR = 0xCCCCu;
    IWDG_KR = 0x5555u;
    IWDG_PR = 0;     /* 32 kHz over 4, */
    IWDG_RLR = 200u; /* so 25 ms; under 50 ms on the slowest oscillator. */
}

static void write_outputs(void) {
    /* The valves' pins after the third are left alone until a robot needs them. Their resistors hold them at 0 V. */
    static uint32_t connected;
    while (connected < 3u || connected < core.settings.chambers) start_pwm(&valves[connected++]);
    set_pin(GPIOE, DUMP_PIN, BOARD == REAL_BOARD && core.pins.pressurize); /* Never on made-up sensors. */
    for (uint32_t i = 0; i < CHANNELS; i++) set_pwm(&valves[i], core.pins.valve[i]);
    set_pwm(&light, core.pins.light);
    set_pin(GPIOB, ARMED_LED, core.state == ARMED);
    set_pin(GPIOB, FAULT_LED, core.state == FAULTED);
}

/* The core runs only here, never in an interrupt. The watchdog is fed only by a whole tick. */
__attribute__((noinline, noreturn)) static void run(void) {
    static const Board board = {BOARD, CHANNELS, .tick = 1, .report_time = 5, .valves = 0x000F}; /* No solenoids. */
    RCC_AHB1ENR |= 0x1Fu;                               /* GPIO A to E */
    RCC_APB1ENR |= BIT(1) | BIT(2) | BIT(18) | BIT(28); /* TIM3, TIM4, USART3, PWR */
    RCC_APB2ENR |= BIT(0) | BIT(8);                     /* TIM1, ADC1 */
    core_init(&core, &board, (RCC_CSR & BIT(29)) ? WATCHDOG : NO_FAULT);
    RCC_CSR |= BIT(24); /* Forget the cause of this reset. */
    bool clock_runs = start_clock();
    start_peripherals();
    for (uint32_t ticks_done = 0;;) {
        uint8_t byte;
        if (inbox_tail != inbox_head) {
            byte = inbox[inbox_tail % INBOX_SIZE];
            inbox_tail++;
            core_receive(&core, &byte, 1);
        }
        if (ticks_done != ticks_due) {
            ticks_done++;
            if (!read_inputs() || !clock_runs) core_trip(&core, BOARD_FAILED, 0);
            core_tick(&core);
            write_outputs();
            IWDG_KR = 0xAAAAu;
        }
        if ((USART3_SR & BIT(7)) && core_transmit(&core, &byte, 1)) USART3_DR = byte;
        if (core.head == core.tail && inbox_tail == inbox_head && ticks_done == ticks_due) __asm volatile("wfi");
    }
}

static void on_tick(void) { ticks_due++; }

static void on_serial(void) {
    if (!(USART3_SR & (BIT(5) | BIT(3)))) return; /* Reading the status and then the data also clears an overrun. */
    uint8_t byte = (uint8_t)USART3_DR;
    if (inbox_head - inbox_tail == INBOX_SIZE) return;
    inbox[inbox_head % INBOX_SIZE] = byte;
    inbox_head++;
}

/* Dump the air at once, and start again. */
static void on_crash(void) {
    set_pin(GPIOE, DUMP_PIN, false);
    SCB_AIRCR = 0x05FA0004u;
    for (;;) {}
}

extern uint8_t data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

void *memcpy(void *to, const void *from, size_t count) {
    for (size_t i = 0; i < count; i++) ((volatile uint8_t *)to)[i] = ((const uint8_t *)from)[i];
    return to;
}

void *memset(void *to, int value, size_t count) {
    for (size_t i = 0; i < count; i++) ((volatile uint8_t *)to)[i] = (uint8_t)value;
    return to;
}

/* No floating-point instruction may run before the unit is on, hence the separate `run`. */
void on_reset(void) {
    SCB_CPACR |= 0xFu << 20;
    __asm volatile("dsb\n isb" ::: "memory");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    run();
}

typedef void (*Handler)(void);

__attribute__((section(".vectors"), used)) static const struct {
    uint8_t *stack;
    Handler reset, crashes[13], tick, interrupts[USART3_IRQ + 1u];
} vectors = {stack_top, on_reset, {[0 ... 12] = on_crash}, on_tick, {[0 ... USART3_IRQ - 1u] = on_crash, on_serial}};
