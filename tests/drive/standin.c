/* Stands in for /dev/uinput when preloaded, and for vJoyInterface.dll when loaded.
 * It decodes with the kernel's own headers, and appends what it hears to the file $STANDIN_LOG. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/uinput.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int device = -1, created, axes[ABS_CNT];
static unsigned long long kinds, declared;

/* The buttons and axes that the kernel's driver xpad gives a real pad. */
static const int pad_buttons[] = {BTN_A, BTN_B, BTN_X, BTN_Y, BTN_TL, BTN_TR, BTN_SELECT,
                                  BTN_START, BTN_MODE, BTN_THUMBL, BTN_THUMBR};
static const int pad_axes[] = {ABS_X, ABS_Y, ABS_Z, ABS_RX, ABS_RY, ABS_RZ, ABS_HAT0X, ABS_HAT0Y};

static int among(long code, const int *codes, size_t size) {
    for (size_t i = 0; i < size / sizeof *codes; i++) if (codes[i] == code) return 1;
    return 0;
}

static void note(const char *format, ...) {
    va_list values;
    va_start(values, format);
    FILE *log = fopen(getenv("STANDIN_LOG"), "a");
    vfprintf(log, format, values);
    fclose(log);
    va_end(values);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (strcmp(path, "/dev/uinput")) return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    if (getenv("STANDIN_ERRNO")) return errno = atoi(getenv("STANDIN_ERRNO")), -1;
    return device = syscall(SYS_openat, AT_FDCWD, "/dev/null", O_WRONLY, 0);
}
int open(const char *path, int flags, ...) __attribute__((alias("open64")));

int ioctl(int file, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (file != device) return syscall(SYS_ioctl, file, request, argument);
    struct uinput_setup *setup = argument;
    struct uinput_abs_setup *axis = argument;
    switch ((unsigned)request) {
    case UI_SET_EVBIT: kinds |= 1ULL << (int)(long)argument; break;
    case UI_SET_ABSBIT:
        if (!among((int)(long)argument, pad_axes, sizeof pad_axes)) return errno = EINVAL, -1;
        declared |= 1ULL << (int)(long)argument;
        break;
    case UI_SET_KEYBIT:
        if (!among((int)(long)argument, pad_buttons, sizeof pad_buttons)) return errno = EINVAL, -1;
        note("button %d\n", (int)(long)argument);
        break;
    case UI_ABS_SETUP:
        note("axis %d %d %d\n", axis->code, axis->absinfo.minimum, axis->absinfo.maximum);
        break;
    case UI_DEV_SETUP:
        if (setup->id.bustype != BUS_USB || setup->ff_effects_max) return errno = EINVAL, -1;
        note("identity %04x:%04x\nname %s\n", setup->id.vendor, setup->id.product, setup->name);
        break;
    case UI_DEV_CREATE:
        if (kinds != (1 << EV_KEY | 1 << EV_ABS)) return errno = EINVAL, -1;
        created = 1; note("created\n"); break;
    case UI_DEV_DESTROY: created = 0; device = -1; note("destroyed\n"); break;
    default: return errno = EINVAL, -1;
    }
    return 0;
}

ssize_t write(int file, const void *data, size_t size) {
    if (file != device) return syscall(SYS_write, file, data, size);
    if (!created || size % sizeof(struct input_event)) return errno = EINVAL, -1;
    const struct input_event *event = data;
    for (size_t i = 0; i < size / sizeof *event; i++) {
        int code = event[i].code % ABS_CNT;
        if (event[i].type == EV_ABS && declared >> code & 1) axes[code] = event[i].value;
        if (event[i].type == EV_SYN) note("pad %d %d %d\n", axes[ABS_X], axes[ABS_RZ], axes[ABS_Z]);
    }
    return size;
}

/* Device 1 is free, 2 belongs to another program, 3 lacks the axis Z, and the rest are missing. */
enum { OWN, FREE, BUSY, MISSING };
static unsigned owned;
int vJoyEnabled(void) { return 1; }
int DriverMatch(unsigned short *library, unsigned short *driver) { return 1; }
int GetVJDStatus(unsigned id) { return id == owned ? OWN : id == 2 ? BUSY : id > 3 ? MISSING : FREE; }
int AcquireVJD(unsigned id) { return GetVJDStatus(id) <= FREE && (owned = id); }
/* It is declared as a BOOL, but gives a negative code for an axis that is not there. */
int GetVJDAxisExist(unsigned id, unsigned axis) { return id == 3 && axis == 0x32 ? -10 : 1; }
void RelinquishVJD(unsigned id) { owned = 0; note("relinquished %u\n", id); }
int SetAxis(int value, unsigned id, unsigned axis) {
    note("vjoy %u %x %d\n", id, axis, value);
    return id == owned;
}
