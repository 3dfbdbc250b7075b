// Wraps the real plugin (REAL_PLUGIN) and breaks it in the way that FAULT names.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <string>

#include "bqe_abi.h"

static bqe_api real, broken;
static std::deque<bqe_frame> held;

static int push(const bqe_frame* frame)
{
  held.push_back(*frame);
  return real.push(frame);
}

static int pull()
{
  const int ready = real.pull();
  if (ready <= 0)
    return ready;
  const bqe_frame frame = held.front();
  held.pop_front();
  const std::string fault = std::getenv("FAULT");
  const bool enhancing = std::string(std::getenv("BQE_ENHANCE")) == "1";
  if (fault == "moves-a-point" && enhancing)
    const_cast<int32_t*>(frame.positions)[0] += 1;
  if ((fault == "tints-always") || (fault == "tints-when-enhancing" && enhancing))
    frame.colours[0] ^= 32;
  if (fault == "varies" && enhancing)
    frame.colours[getpid() % frame.points] ^= 1;
  return ready;
}

extern "C" const bqe_api* bqe_plugin()
{
  void* library = dlopen(std::getenv("REAL_PLUGIN"), RTLD_NOW | RTLD_GLOBAL);
  broken = real = *reinterpret_cast<const bqe_api* (*)()>(dlsym(library, "bqe_plugin"))();
  broken.push = push;
  broken.pull = pull;
  return &broken;
}
