// Takes the name of NVIDIA's driver library, and looks every function up in simulated_driver.py.
extern "C" {

void* (*look_up)(const char* name);

int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int*) {
  *function = look_up(name);
  return 0;
}

int cuInit(unsigned) { return 0; }
}
