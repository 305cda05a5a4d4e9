/* Runs an AVR image in simavr one millisecond at a time, and never against the wall clock.
 *
 * simavr 1.6 has only eight analog inputs, and its I2C unit keeps no time and never clears its flag. So the converter's
 * result and the I2C unit are supplied here, after the ATmega's data sheet. All else is simavr's.
 */
#include <simavr/avr_extint.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_io.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ADCL = 0x78, ADCH, ADCSRB = 0x7B, ADMUX, TWBR = 0xB8, TWSR, TWDR = 0xBB, TWCR, MCUSR = 0x54 };
enum { TWINT = 0x80, TWSTA = 0x20, TWSTO = 0x10, TWEN = 0x04 };
enum { BUS_WORKS, BUS_HUNG, BUS_UNANSWERED };
#define CYCLES_PER_MS 16000
#define PAINT 0xA5

/* Python sees the fields up to `avr`. */
typedef struct {
    uint8_t *data;
    uint16_t counts[16];  /* In: each analog input. */
    uint16_t dacs[8][4];  /* Out: the channels of the DACs at 0x60 to 0x67. */
    uint32_t dac_channels, bus;
    uint32_t busy;        /* Out: the cycles of the last millisecond in which the processor was awake. */
    uint32_t pc, sent_count;
    uint8_t sent[64];
    avr_t *avr;
    avr_cycle_count_t end, slept;
    uint8_t transfer[8], length, status;
} Board;

static void on_sleep(avr_t *avr, avr_cycle_count_t cycles) { ((Board *)avr->custom.data)->slept += 1 + cycles; }

static void on_log(avr_t *avr, const int level, const char *format, va_list values) {
    if (level == LOG_ERROR) vfprintf(stderr, format, values);
}

static avr_cycle_count_t on_end(avr_t *avr, avr_cycle_count_t when, void *board) { return 0; }

static void on_byte(avr_irq_t *irq, uint32_t byte, void *param) {
    Board *board = param;
    if (board->sent_count < sizeof board->sent) board->sent[board->sent_count++] = byte;
}

static uint8_t read_adc(avr_t *avr, avr_io_addr_t address, void *param) {
    uint16_t count = ((Board *)param)->counts[(avr->data[ADMUX] & 7) | (avr->data[ADCSRB] & 8)];
    return address == ADCL ? count : count >> 8;
}

static avr_cycle_count_t finish_i2c_step(avr_t *avr, avr_cycle_count_t when, void *param) {
    Board *board = param;
    avr->data[TWSR] = board->status;
    avr->data[TWCR] = board->status == 0xF8 ? avr->data[TWCR] & ~TWSTO : avr->data[TWCR] | TWINT;
    return 0;
}

/* An MCP4725 takes a fast write of two bytes, and an MCP4728 a multi-write of three. */
static void update_dac(Board *board) {
    const uint8_t *bytes = board->transfer;
    uint16_t *dac = board->dacs[bytes[0] >> 1 & 7];
    if (board->dac_channels == 1 && board->length == 3 && bytes[1] < 16) dac[0] = bytes[1] << 8 | bytes[2];
    if (board->dac_channels == 4 && board->length == 4 && (bytes[1] & 0xF9) == 0x40 && bytes[2] < 16) {
        dac[bytes[1] >> 1 & 3] = bytes[2] << 8 | bytes[3];
    }
}

static void write_twcr(avr_t *avr, avr_io_addr_t address, uint8_t value, void *param) {
    Board *board = param;
    avr->data[TWCR] = value & ~TWINT;
    avr_cycle_timer_cancel(avr, finish_i2c_step, board);
    if (!(value & TWEN) || !(value & TWINT) || board->bus == BUS_HUNG) return;
    int bits = 1;
    if (value & (TWSTA | TWSTO)) {
        board->length = 0;
        board->status = value & TWSTA ? 0x08 : 0xF8;
    } else if (board->length < sizeof board->transfer) {
        bits = 9;
        board->transfer[board->length++] = avr->data[TWDR];
        int answered = board->bus == BUS_WORKS && (board->transfer[0] & 0xF1) == 0xC0;
        board->status = (board->length == 1 ? 0x18 : 0x28) + (answered ? 0 : 8);
        if (answered) update_dac(board);
    }
    avr_cycle_timer_register(avr, bits * (16 + 2 * avr->data[TWBR]), finish_i2c_step, board);
}

/* Press the reset button, which is also what opening the port does. */
void board_reset(Board *board) {
    avr_reset(board->avr);
    board->avr->data[MCUSR] = 2;
    /* The firmware uses no external interrupt, and simavr would poll their pins in every cycle. */
    for (int i = 0; i < 8; i++) avr_extint_set_strict_lvl_trig(board->avr, i, 0);
}

Board *board_open(const char *chip, const uint8_t *flash, uint32_t size, uint32_t start) {
    avr_global_logger_set(on_log);
    Board *board = calloc(1, sizeof *board);
    avr_t *avr = board->avr = avr_make_mcu_by_name(chip);
    avr_init(avr);
    avr->frequency = 1000 * CYCLES_PER_MS;
    avr->sleep = on_sleep;
    avr->custom.data = board;
    avr->reset_pc = start;
    memcpy(avr->flash, flash, size);
    board->data = avr->data;
    memset(avr->data + avr->ioend + 1, PAINT, avr->ramend - avr->ioend);
    for (int address = ADCL; address <= ADCH; address++) {
        avr->io[AVR_DATA_TO_IO(address)].r.c = read_adc;
        avr->io[AVR_DATA_TO_IO(address)].r.param = board;
    }
    avr->io[AVR_DATA_TO_IO(TWCR)].w.c = write_twcr;
    avr->io[AVR_DATA_TO_IO(TWCR)].w.param = board;
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &(uint32_t){0});
    avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUTPUT), on_byte, board);
    board_reset(board);
    return board;
}

void board_close(Board *board) {
    avr_terminate(board->avr);
    free(board);
}

/* Hand the board the bytes of one millisecond, and run it. Return whether it is alive. */
int board_run(Board *board, const uint8_t *bytes, uint32_t count) {
    avr_t *avr = board->avr;
    avr_irq_t *input = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT);
    for (uint32_t i = 0; i < count; i++) avr_raise_irq(input, bytes[i]);
    avr_cycle_count_t start = avr->cycle;
    board->sent_count = board->slept = 0;
    board->end += CYCLES_PER_MS;
    if (board->end > start) avr_cycle_timer_register(avr, board->end - start, on_end, board);
    while (avr->cycle < board->end) {
        int state = avr_run(avr);
        if (state == cpu_Done || state == cpu_Crashed) return 0;
    }
    board->busy = avr->cycle - start - board->slept;
    board->pc = avr->pc;
    return 1;
}

/* Send the main program into an endless loop, in flash that the image does not use. */
void board_hang(Board *board, int interrupts) {
    avr_t *avr = board->avr;
    while (!avr->sreg[S_I]) avr_run(avr);
    memcpy(avr->flash + 0x7000, (uint8_t[]){0xFF, 0xCF}, 2);
    avr->pc = 0x7000;
    avr->state = cpu_Running;
    if (!interrupts) avr->sreg[S_I] = avr->interrupt_state = 0;
}

/* Return the bytes between the variables and the deepest that the stack has been, which still hold their paint. */
uint32_t board_unused_memory(Board *board) {
    uint32_t longest = 0, run = 0;
    for (uint32_t i = board->avr->ioend + 1; i <= board->avr->ramend; i++) {
        run = board->data[i] == PAINT ? run + 1 : 0;
        if (run > longest) longest = run;
    }
    return longest;
}
