// Hands a G-PCC test model's buffers to the BQE plugin. Part of bqe-codec; BSD-3-Clause.
//
// C++11 templates over the host's own types, so that one header serves TMC13 and GeS-TM.
// Unless BQE_PLUGIN names a plugin, every call here does nothing.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <vector>

#include "bqe_abi.h"

#define BQE_TEXT_(x) #x
#define BQE_TEXT(x) BQE_TEXT_(x)

namespace bqe {
namespace detail {

// What the slice headers have said of one frame.
struct Notes {
  std::vector<bqe_slice> slices;
  double globalScale = 1, sequenceScale = 1;
  bool trisoup = false;
  int baseQp = 0;
};

struct State {
  const bqe_api* api = nullptr;
  std::deque<std::function<void(const bqe_points&)>> held;  // each writes out a frame that the plugin is working on
  bool emitting = false;
  std::map<int, Notes> notes;  // by frame number, since bi-prediction outputs frames in another order

  // The encoder's.
  int intraPeriod = 0, frameCount = 0, nextOutput = 0;
  bool predicts = false;
  std::map<int, std::function<void()>> early;  // each outputs a frame that was coded before its turn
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

// GeS-TM's later releases have only RAHT, and no layer offsets.
template<typename Aps>
auto transformOf(const Aps& aps, int) -> decltype(int(aps.attr_encoding))
{
  return int(aps.attr_encoding);
}

template<typename Aps>
int transformOf(const Aps&, long)
{
  return 0;
}

template<typename Abh>
auto layerOffsets(const Abh& abh, bool chroma, int) -> decltype(abh.attr_layer_qp_delta_luma)
{
  return chroma ? abh.attr_layer_qp_delta_chroma : abh.attr_layer_qp_delta_luma;
}

template<typename Abh>
std::vector<int> layerOffsets(const Abh&, bool, long)
{
  return {};
}

// Defines `name(set, 0)`, which reads a flag that only some releases have.
#define BQE_FLAG(name)                                                                                       \
  template<typename Set> auto name(const Set& set, int) -> decltype(bool(set.name)) { return set.name; }     \
  template<typename Set> bool name(const Set&, long) { return false; }
BQE_FLAG(biPredictionEnabledFlag)
BQE_FLAG(predgeom_enabled_flag)
BQE_FLAG(spherical_coord_flag)
BQE_FLAG(layer_group_enabled_flag)

// Stops an encoder that is to use the in-loop tools, if it has something that their hooks do not reach.
inline void refuseLoop(bool has, const char* what)
{
  if (has && encoding() && state().intraPeriod > 1 && state().frameCount > 1)
    fail("in-loop coding does not support ", what);
}

// A cloud as the plugin sees it.
struct View {
  bqe_frame frame;
  bqe_side_info side;

  template<typename Cloud, typename Descriptions>
  View(const Cloud& given, const Descriptions& descriptions, int number) : frame(), side()
  {
    auto& cloud = const_cast<Cloud&>(given);  // the hosts' const accessors return copies
    static_assert(sizeof(cloud[0]) == 12 && sizeof(cloud.getColor(0)) == 6, "points must be packed");
    const Notes& notes = state().notes[number];
    frame.size = sizeof(frame);
    frame.points = cloud.getPointCount();
    frame.positions = frame.points ? &cloud[0][0] : nullptr;
    frame.side_info = &side;
    side.size = sizeof(side);
    side.number = number;
    side.axis_order = 1;
    side.bit_depth = 8;  // the hosts read and write 8-bit colours, unscaled, whatever `bitdepth` says
    side.trisoup = notes.trisoup;
    side.position_step = 1;
    side.geometry_scale = notes.sequenceScale / notes.globalScale;
    side.slice_count = int32_t(notes.slices.size());
    side.slices = notes.slices.data();
    side.base_qp = notes.baseQp;
    side.intra_period = state().intraPeriod;
    side.frame_count = state().frameCount;
    side.predicts = state().predicts;
    for (const auto& description : descriptions) {
      if (!isColour(description) || !frame.points || !cloud.hasColors() || frame.coded)
        continue;
      const auto& params = description.params;
      const bool scaled = params.scalingParametersPresent;
      frame.coded = &cloud.getColor(0)[0];
      side.matrix = side.output_matrix = params.cicpParametersPresent ? int(params.cicp_matrix_coefficients_idx) : 0;
      side.chroma_zero = 1 << (description.bitdepth - 1);
      side.fraction_bits = scaled ? params.attr_frac_bits : 0;
      side.colour_scale = scaled ? params.attr_scale_minus1 + 1 : 1;
      side.colour_offset = scaled ? params.attr_offset : 0;
    }
  }

  View(const View&) = delete;
};

template<typename Cloud>
void replacePoints(Cloud& cloud, const bqe_points& with)
{
  const Cloud decoded(cloud);
  cloud.resize(with.points);
  for (int64_t i = 0; i < with.points; i++) {
    std::copy_n(with.positions + 3 * i, 3, &cloud[i][0]);
    if (cloud.hasColors())
      std::copy_n(with.output + 3 * i, 3, &cloud.getColor(i)[0]);
    if (cloud.hasReflectances())
      cloud.setReflectance(i, decoded.getReflectance(with.parents[i]));
  }
}

// Labels a frame so that the host writes its positions as they are.
template<typename Frame>
void putOnSourceGrid(Frame& frame)
{
  frame.outputFpBits = 0;
  frame.outputUnitLength = 1;
  for (int k = 0; k < 3; k++)
    frame.outputOrigin[k] = 0;
}

inline void emitFinished()
{
  while (!state().held.empty()) {
    bqe_points replacement = {};
    replacement.size = sizeof(replacement);
    if (!check(api().pull(&replacement)))
      return;
    state().emitting = true;
    state().held.front()(replacement);
    state().emitting = false;
    state().held.pop_front();
  }
}

}  // namespace detail

// The encoder starts on a sequence.
template<typename Encoder>
void noteSequence(const Encoder& params, int frameCount)
{
  detail::state().intraPeriod = params.sps.inter_frame_prediction_enabled_flag ? params.randomAccessPeriod : 1;
  detail::state().frameCount = frameCount;
  detail::refuseLoop(detail::biPredictionEnabledFlag(params.gps, 0), "bi-prediction");
  detail::refuseLoop(detail::predgeom_enabled_flag(params.gps, 0), "predictive geometry");
  detail::refuseLoop(detail::layer_group_enabled_flag(params.sps, 0), "layer groups");
  for (size_t i = 0; i < params.aps.size(); i++) {
    const bool colour = detail::isColour(params.sps.attributeSets[i]);
    detail::refuseLoop(colour && detail::spherical_coord_flag(params.aps[i], 0), "spherical coordinates");
    detail::refuseLoop(colour && detail::transformOf(params.aps[i], 0), "transforms other than RAHT");
    detail::refuseLoop(colour && params.sps.attributeSets[i].bitdepth != 8, "bit depths other than 8");
  }
}

// An attribute slice header of frame `number` is known.
template<typename Sps, typename Gps, typename Description, typename Aps, typename Abh, typename Point>
void noteSlice(
  int number, const Sps& sps, const Gps& gps, const Description& description, const Aps& aps, const Abh& abh,
  size_t points, bool inter, const Point& rahtOrigin)
{
  if (!detail::decoding() || !detail::isColour(description))
    return;
  bqe_slice slice = {};
  slice.size = sizeof(slice);
  slice.points = int32_t(points);
  slice.transform = detail::transformOf(aps, 0);
  slice.inter = inter;
  for (int k = 0; k < 3; k++)
    slice.raht_origin[k] = rahtOrigin[k];
  const bool deltas = aps.aps_slice_qp_deltas_present_flag;
  const int luma = aps.init_qp_minus4 + 4 + (deltas ? abh.attr_qp_delta_luma : 0);
  const int chromaOffset = aps.aps_chroma_qp_offset + (deltas ? abh.attr_qp_delta_chroma : 0);
  const auto lumaLayers = detail::layerOffsets(abh, false, 0), chromaLayers = detail::layerOffsets(abh, true, 0);
  const auto clipped = [&](int qp) { return std::max(4, std::min(qp, 51 + 6 * (description.bitdepth - 8))); };
  slice.layers = std::max(1, std::min(32, int(lumaLayers.size())));
  for (int i = 0; i < slice.layers; i++) {
    slice.luma_qp[i] = clipped(luma + (lumaLayers.empty() ? 0 : lumaLayers[i]));
    slice.chroma_qp[i] = clipped(slice.luma_qp[i] + chromaOffset + (chromaLayers.empty() ? 0 : chromaLayers[i]));
  }
  auto& notes = detail::state().notes[number];
  const decltype(sps.seqGeomScale) globalScale = sps.globalScale;
  notes.slices.push_back(slice);
  notes.globalScale = double(globalScale);
  notes.sequenceScale = double(sps.seqGeomScale);
  notes.trisoup = gps.trisoup_enabled_flag;
  notes.baseQp = aps.init_qp_minus4 + 4;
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
// `convert`, and is labelled so that neither runs again. The plugin also gets the colours as they were coded.
template<typename Frame, typename Scale, typename Convert, typename Output>
bool holds(const Frame& frame, Scale scale, Convert convert, Output output)
{
  auto& state = detail::state();
  if (state.emitting || !detail::decoding())
    return false;
  auto copy = std::make_shared<Frame>(frame);
  detail::View view(copy->cloud, copy->attrDesc, frame.frameNum);
  view.side.axis_order = int(frame.geometry_axis_order);
  view.side.position_step = state.notes[frame.frameNum].globalScale * (1 << frame.outputFpBits);
  view.side.takes_points = 1;
  for (int k = 0; k < 3; k++)
    view.side.origin[k] = int32_t(std::round(frame.outputOrigin[k] / state.notes[frame.frameNum].globalScale));
  uint16_t* const colours = view.frame.output = view.frame.coded;
  auto coded = std::make_shared<std::vector<uint16_t>>(colours, colours + (colours ? 3 * view.frame.points : 0));
  view.frame.coded = colours ? coded->data() : nullptr;

  scale(copy->attrDesc, copy->cloud);
  if (convert)
    convert(copy->attrDesc, copy->cloud);
  for (auto& description : copy->attrDesc) {
    auto& matrix = description.params.cicp_matrix_coefficients_idx;
    description.params.scalingParametersPresent = false;
    if (convert && detail::isColour(description) && (int(matrix) == 1 || int(matrix) == 8))
      matrix = decltype(description.params.cicp_matrix_coefficients_idx)(view.side.output_matrix = 0);
  }
  state.held.push_back([copy, coded, output](const bqe_points& replacement) {
    if (replacement.positions)
      detail::replacePoints(copy->cloud, replacement);
    if (replacement.positions && replacement.on_source_grid)
      detail::putOnSourceGrid(*copy);
    output(*copy);
  });
  detail::check(detail::api().push(&view.frame));
  state.notes.erase(frame.frameNum);
  detail::emitFinished();
  return true;
}

// The same for the encoder's reconstruction, if that is `written`, so that it equals what the decoder writes.
template<typename Frame, typename Scale, typename Convert, typename Output>
bool holdsReconstruction(const Frame& frame, bool written, Scale scale, Convert convert, Output output)
{
  auto& state = detail::state();
  const char* enhance = detail::setting("BQE_ENHANCE");
  if (!written || !detail::decoding() || (enhance && *enhance == '0')) {
    state.notes.clear();
    return false;
  }
  state.early[frame.frameNum] = [=] { holds(frame, scale, convert, output); };
  for (; state.early.count(state.nextOutput); state.early.erase(state.nextOutput++))
    state.early[state.nextOutput]();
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
    unit.assign(pending.data, pending.data + pending.length);
    callbacks->onOutputBuffer(unit);
    // As the host reports colour, so that its scripts count these bytes, and the 5 of the unit's header, with it.
    std::cout << "colors bitstream size " << pending.length + 5 << " B (0 bpp), BQE side information\n";
  }
}

// The decoder has stored frame `number` for inter prediction.
template<typename Cloud, typename Sps>
void filterReference(int number, Cloud& reference, const Sps& sps)
{
  if (!detail::decoding())
    return;
  const detail::View view(reference, sps.attributeSets, number);
  detail::check(detail::api().filter_reference(&view.frame, nullptr));
}

// The encoder has. It codes a position of `source` as that times `scale`, less `origin`.
template<typename Cloud, typename Sps, typename Point>
void filterReference(int number, Cloud& reference, const Sps& sps, const Cloud& source, double scale, const Point& origin)
{
  if (!detail::encoding())
    return;
  Cloud moved(source);
  for (size_t i = 0; i < moved.getPointCount(); i++)
    for (int k = 0; k < 3; k++)
      moved[i][k] = int32_t(std::round(moved[i][k] * scale)) - origin[k];
  const detail::View view(reference, sps.attributeSets, number), original(moved, sps.attributeSets, number);
  detail::check(detail::api().filter_reference(&view.frame, &original.frame));
}

// Replaces the slice's inter reference with the plugin's prediction on the slice's own points.
template<typename Cloud, typename Sps, typename Description, typename Inter>
void predictSlice(
  int number, const Cloud& slice, const Sps& sps, const Description& description, Inter& inter, bool encoder)
{
  detail::state().predicts = true;
  if (encoder ? !detail::encoding() : !detail::decoding())
    return;
  if (!detail::isColour(description) || !inter.enableAttrInterPred || !slice.getPointCount() || !slice.hasColors())
    return;
  Cloud prediction(slice);
  const detail::View view(slice, sps.attributeSets, number);
  if (!detail::api().predict_slice)
    detail::fail("the plugin has nothing for bqe-hook-predicts");  // `bqe` finds this marker in the binary
  if (detail::check(detail::api().predict_slice(&view.frame, &prediction.getColor(0)[0])))
    inter.referencePointCloud = prediction;
}

}  // namespace bqe
