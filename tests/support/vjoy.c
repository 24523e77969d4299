/* A stand-in for vJoyInterface.dll under Wine. Its axes lie in a mapping that the stand-in game
   reads. It needs no Windows compiler: see `Wine.install_vjoy`. */

void *CreateFileMappingA(void *file, void *rights, int protection, int high, int size, char *name);
int *MapViewOfFile(void *mapping, int access, int high, int low, long size);

static int *axes;

int vJoyEnabled(void) { return 1; }
int DriverMatch(unsigned short *library, unsigned short *driver) { return 1; }
int GetVJDStatus(unsigned id) { return id == 1 ? 1 : 3; }
int GetVJDAxisExist(unsigned id, unsigned axis) { return axis >= 0x30 && axis <= 0x32; }
void RelinquishVJD(unsigned id) {}

int AcquireVJD(unsigned id) {
    axes = MapViewOfFile(CreateFileMappingA((void *)-1, 0, 4, 0, 12, "standin_vjoy"), 2, 0, 0, 0);
    return axes && id == 1;
}

int SetAxis(int value, unsigned id, unsigned axis) {
    axes[axis - 0x30] = value;
    return value >= 0 && value <= 0x7FFF;
}
