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

static int pull(bqe_points* replacement)
{
  const int ready = real.pull(replacement);
  if (ready <= 0)
    return ready;
  const bqe_frame frame = held.front();
  held.pop_front();
  const std::string fault = std::getenv("FAULT");
  const bool enhancing = std::string(std::getenv("BQE_ENHANCE")) == "1";
  if (fault == "moves-a-point" && enhancing)
    const_cast<int32_t*>(frame.positions)[0] += 1;
  if ((fault == "tints-always") || (fault == "tints-when-enhancing" && enhancing))
    frame.output[0] ^= 32;
  if (fault == "varies" && enhancing)
    frame.output[getpid() % frame.points] ^= 1;
  if (fault == "keeps-two-points") {
    static const int32_t parents[] = {0, 1};
    *replacement = {sizeof(bqe_points), 2, frame.positions, frame.output, parents, 0};
  }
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
