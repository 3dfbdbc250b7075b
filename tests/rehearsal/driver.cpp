// Stands in for libcuda.so.1. It holds callers to the driver's rules, and runs a launch's threads on the host.
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

using Thread = void (*)(uint32_t block, uint32_t thread, const void* parameter);
struct Module {
  std::string ptx;
  Thread thread;
};
enum Status { kSuccess = 0, kValue = 1, kNotInitialised = 3, kDevice = 101, kContext = 201, kPtx = 218, kHandle = 400, kName = 500 };

static Thread (*translate)(const char* ptx);
static void (*report)(const char* kind, const char* name, int64_t bytes);
static bool initialised;
static char primary;
static thread_local std::vector<void*> contexts;

extern "C" {
void* rehearsal_stream = reinterpret_cast<void*>(0x7f0012345678);  // more than 32 bits, like a real one
void rehearsal_connect(decltype(translate) a, decltype(report) b) { translate = a, report = b; }
int rehearsal_contexts() { return contexts.size(); }  // that this thread has pushed

int cuInit(unsigned flags) { return (initialised = !flags) ? kSuccess : kValue; }
int cuGetErrorString(int, const char** text) { return *text = "refused by the rehearsal's driver", kSuccess; }
int cuDeviceGet(int* device, int index) { return !initialised ? kNotInitialised : index ? kDevice : (*device = 7, kSuccess); }
int cuDevicePrimaryCtxRetain(void** context, int device) { return device != 7 ? kDevice : (*context = &primary, kSuccess); }
int cuCtxPushCurrent_v2(void* context) { return context != &primary ? kContext : (contexts.push_back(context), kSuccess); }
int cuCtxPopCurrent_v2(void** context) {
  return contexts.empty() ? kContext : (*context = contexts.back(), contexts.pop_back(), kSuccess);
}

int cuModuleLoadData(Module** module, const char* ptx) {
  if (contexts.empty()) return kContext;
  Thread thread = translate(ptx);
  return thread ? (*module = new Module{ptx, thread}, kSuccess) : kPtx;
}

int cuModuleGetFunction(Module** function, Module* module, const char* name) {
  if (module->ptx.find(std::string(".entry ") + name + "(") == std::string::npos) return kName;
  return *function = new Module{name, module->thread}, kSuccess;
}

int cuLaunchKernel(Module* function, unsigned blocks, unsigned gy, unsigned gz, unsigned threads, unsigned by, unsigned bz,
                   unsigned shared, void* stream, void** parameters, void** extra) {
  if (contexts.empty()) return kContext;
  if (stream != rehearsal_stream) return kHandle;
  if (!blocks || blocks >> 31 || !threads || threads > 1024 || gy * gz * by * bz != 1 || shared || extra) return kValue;
  if (!report) return kSuccess;  // for timing the caller alone
  report("launch", function->ptx.c_str(), 0);
  for (unsigned block = blocks; block--;)  // backwards, to show any item that counts on an earlier one
    for (unsigned thread = threads; thread--;) function->thread(block, thread, parameters[0]);
  return kSuccess;
}
}
