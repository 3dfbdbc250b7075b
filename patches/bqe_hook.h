// Hands a G-PCC test model's buffers to the BQE plugin. Part of bqe-codec; BSD-3-Clause.
//
// C++11 templates over the host's own types, so that one header serves TMC13 and GeS-TM.
// Unless BQE_PLUGIN names a plugin, every call here does nothing.
#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <iostream>
#include <memory>

#include "bqe_abi.h"

#define BQE_TEXT_(x) #x
#define BQE_TEXT(x) BQE_TEXT_(x)

namespace bqe {
namespace detail {

struct State {
  const bqe_api* api = nullptr;
  std::deque<std::function<void()>> held;  // each writes out one frame that the plugin is working on
  bool emitting = false;
  bool newFrame = true;
  int qp = 0;
  bool lossless = true;
};

inline State& state()
{
  // Never destroyed: if the host exits early, the plugin's threads may still be reading the held frames.
  static State* const instance = new State;
  return *instance;
}

inline const char* setting(const char* name)
{
  const char* value = std::getenv(name);
  return value && *value ? value : nullptr;
}

inline bool decoding() { return setting("BQE_PLUGIN") != nullptr; }
inline bool encoding() { return decoding() && setting("BQE_LOOP"); }

// Held frames are dropped: none is ever written out unenhanced.
[[noreturn]] inline void fail(const char* what, const char* why = "")
{
  std::cout.flush();
  std::fprintf(stderr, "bqe: %s%s\n", what, why);
  std::_Exit(70);
}

inline int check(int result)
{
  if (result < 0)
    fail(state().api->error());
  return result;
}

inline void* load(const char* path)
{
  // Python's extension modules look for its symbols in the global scope.
  void* library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (!library)
    fail("cannot load a library; run `bqe doctor`: ", dlerror());
  return library;
}

inline const bqe_api& api()
{
  if (!state().api) {
    if (const char* python = setting("BQE_LIBPYTHON"))
      load(python);
    void* entry = dlsym(load(setting("BQE_PLUGIN")), "bqe_plugin");
    if (!entry)
      fail("BQE_PLUGIN does not name a BQE plugin");
    state().api = reinterpret_cast<const bqe_api* (*)()>(entry)();
    // `bqe` finds the marker at the end of this text in the binary.
    if (state().api->version != BQE_ABI_VERSION)
      fail("run `bqe patch` and build again: the plugin does not speak bqe-hook-abi-" BQE_TEXT(BQE_ABI_VERSION));
    check(state().api->open());
  }
  return *state().api;
}

template<typename Description>
bool isColour(const Description& description)
{
  return description.attr_num_dimensions_minus1 == 2;
}

template<typename Aps>
auto isRaw(const Aps& aps, int) -> decltype(int(aps.attr_encoding) == 3)
{
  return int(aps.attr_encoding) == 3;
}

template<typename Aps>
bool isRaw(const Aps&, long)
{
  return false;
}

template<typename Cloud, typename Descriptions>
bqe_frame view(const Cloud& given, const Descriptions& descriptions)
{
  auto& cloud = const_cast<Cloud&>(given);  // the hosts' const accessors return copies
  static_assert(sizeof(cloud[0]) == 12 && sizeof(cloud.getColor(0)) == 6, "points must be packed");
  bqe_frame frame = {};
  frame.points = cloud.getPointCount();
  frame.axis_order = 1;
  if (frame.points)
    frame.positions = &cloud[0][0];
  for (const auto& description : descriptions) {
    if (!isColour(description) || !frame.points || !cloud.hasColors() || frame.colours)
      continue;
    const auto& params = description.params;
    frame.colours = &cloud.getColor(0)[0];
    frame.matrix = params.cicpParametersPresent ? int(params.cicp_matrix_coefficients_idx) : 0;
    frame.bit_depth = description.bitdepth;
    frame.fraction_bits = params.scalingParametersPresent ? params.attr_frac_bits : 0;
    frame.qp = state().qp;
    frame.lossless = state().lossless;
  }
  return frame;
}

inline void emitFinished()
{
  while (!state().held.empty() && check(api().pull())) {
    state().emitting = true;
    state().held.front()();
    state().emitting = false;
    state().held.pop_front();
  }
}

}  // namespace detail

// The decoder has parsed an attribute slice header.
template<typename Description, typename Aps, typename Abh>
void noteSlice(const Description& description, const Aps& aps, const Abh& abh)
{
  if (!detail::isColour(description))
    return;
  auto& state = detail::state();
  const int qp = aps.init_qp_minus4 + 4 + (aps.aps_slice_qp_deltas_present_flag ? abh.attr_qp_delta_luma : 0);
  state.qp = qp;
  state.lossless = (state.lossless && !state.newFrame) || qp <= 4 || detail::isRaw(aps, 0);
  state.newFrame = false;
}

// True if the plugin has taken `unit`, which the decoder is then not to see.
template<typename Unit>
bool consumes(const Unit* unit)
{
  if (!unit || !detail::decoding())
    return false;
  const bqe_unit view = {int32_t(unit->type), unit->size(), unit->data()};
  return detail::check(detail::api().read_unit(&view));
}

// True if a copy of `frame` has been queued, to come back through `output` once enhanced.
// The copy is first brought to the colours that the host would write, by the host's own `scale` and (if not null)
// `convert`, and is labelled so that neither runs again. The enhanced colours are therefore rounded once.
template<typename Frame, typename Scale, typename Convert, typename Output>
bool holds(const Frame& frame, Scale scale, Convert convert, Output output)
{
  auto& state = detail::state();
  if (state.emitting || !detail::decoding())
    return false;
  auto copy = std::make_shared<Frame>(frame);
  scale(copy->attrDesc, copy->cloud);
  if (convert)
    convert(copy->attrDesc, copy->cloud);
  int extraBits = 0;
  for (auto& description : copy->attrDesc) {
    auto& matrix = description.params.cicp_matrix_coefficients_idx;
    description.params.scalingParametersPresent = false;
    if (!detail::isColour(description))
      continue;
    extraBits = description.bitdepth - 8 - (int(matrix) == 8);
    if (convert && (int(matrix) == 1 || int(matrix) == 8)) {
      description.bitdepth = int(matrix) == 1 ? 8 : description.bitdepth - 1;
      matrix = decltype(description.params.cicp_matrix_coefficients_idx)(0);
    }
  }
  bqe_frame view = detail::view(copy->cloud, copy->attrDesc);
  view.number = frame.frameNum;
  view.axis_order = int(frame.geometry_axis_order);
  view.qp -= 6 * extraBits;
  state.newFrame = true;
  state.held.push_back([copy, output] { output(*copy); });
  detail::check(detail::api().push(&view));
  detail::emitFinished();
  return true;
}

// The stream has ended.
inline void finish()
{
  if (!detail::state().api)
    return;
  detail::check(detail::api().flush());
  detail::emitFinished();
  if (!detail::state().held.empty())
    detail::fail("the plugin kept frames after the flush");
  detail::check(detail::api().close());
  detail::state().api = nullptr;
}

// Writes the plugin's pending units into the encoder's stream.
template<typename Unit, typename Callbacks>
void emitUnits(Callbacks* callbacks)
{
  bqe_unit pending;
  while (detail::encoding() && detail::check(detail::api().emit_unit(&pending))) {
    Unit unit;
    unit.type = decltype(unit.type)(pending.type);
    unit.assign(pending.data, pending.data + pending.size);
    callbacks->onOutputBuffer(unit);
  }
}

// `reference` has just been stored for inter prediction. Only the encoder has a `source`.
template<typename Cloud, typename Sps>
void filterReference(Cloud& reference, const Sps& sps, const Cloud* source = nullptr)
{
  if (source ? !detail::encoding() : !detail::decoding())
    return;
  const bqe_frame view = detail::view(reference, sps.attributeSets);
  const bqe_frame original = source ? detail::view(*source, sps.attributeSets) : view;
  detail::check(detail::api().filter_reference(&view, source ? &original : nullptr));
}

// Replaces the slice's inter reference with the plugin's prediction on the slice's own points.
template<typename Cloud, typename Sps, typename Description, typename Inter>
void predictSlice(const Cloud& slice, const Sps& sps, const Description& description, Inter& inter, bool encoder)
{
  if (encoder ? !detail::encoding() : !detail::decoding())
    return;
  if (!detail::isColour(description) || !inter.enableAttrInterPred || !slice.getPointCount() || !slice.hasColors())
    return;
  Cloud prediction(slice);
  const bqe_frame view = detail::view(slice, sps.attributeSets);
  if (!detail::api().predict_slice)
    detail::fail("the plugin has nothing for bqe-hook-predicts");  // `bqe` finds this marker in the binary
  if (detail::check(detail::api().predict_slice(&view, &prediction.getColor(0)[0])))
    inter.referencePointCloud = prediction;
}

}  // namespace bqe
