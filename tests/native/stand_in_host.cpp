// A stand-in host: it decodes nothing, and drives the real plugin through the real hook header.
//
//   stand_in_host SCRIPT OUTPUT [convert|encode|halved]
//
// With `halved`, the geometry counts as scaled by a half, with its origin at 128.
// Both files are records of nine int32 (kind, size, number, axis order, matrix, bit depth, fraction bits, QP,
// whether there are colours) and then a unit's bytes, or a frame's positions and colours.
#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <string>
#include <vector>

#include "bqe_hook.h"

enum Kind { kOutput, kUnit, kReference, kSlice };
using Header = std::array<int32_t, 9>;

struct Cloud {
  std::vector<std::array<int32_t, 3>> positions;
  std::vector<std::array<uint16_t, 3>> colours;
  size_t getPointCount() const { return positions.size(); }
  bool hasColors() const { return !colours.empty(); }
  bool hasReflectances() const { return false; }
  uint16_t getReflectance(size_t) const { return 0; }
  void setReflectance(size_t, uint16_t) {}
  void resize(size_t count) { positions.resize(count), colours.resize(hasColors() ? count : 0); }
  std::array<int32_t, 3>& operator[](size_t i) { return positions[i]; }
  std::array<uint16_t, 3>& getColor(size_t i) { return colours[i]; }
};

struct Description {
  int attr_num_dimensions_minus1, bitdepth;
  struct {
    bool cicpParametersPresent, scalingParametersPresent;
    int cicp_matrix_coefficients_idx, attr_frac_bits, attr_scale_minus1, attr_offset;
  } params;
};
using Descriptions = std::vector<Description>;

struct Frame { int frameNum, geometry_axis_order; Descriptions attrDesc; Cloud cloud; int outputFpBits; double outputUnitLength; int outputOrigin[3]; };
struct Sps { Descriptions attributeSets; double seqGeomScale, globalScale; };
struct Gps { bool trisoup_enabled_flag; };
struct Aps { int init_qp_minus4; bool aps_slice_qp_deltas_present_flag; int aps_chroma_qp_offset; };
struct Abh { int attr_qp_delta_luma, attr_qp_delta_chroma; };
struct Inter { bool enableAttrInterPred; Cloud referencePointCloud; };
struct Unit : std::vector<char> { int type; };

template<typename T>
void get(std::istream& in, T& items) { in.read(reinterpret_cast<char*>(items.data()), items.size() * sizeof(items[0])); }

template<typename T>
void put(std::ostream& out, const T& items) { out.write(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(items[0])); }

void scale(const Descriptions& descriptions, Cloud& cloud)
{
  const auto& params = descriptions[0].params;
  const int bits = params.scalingParametersPresent ? params.attr_frac_bits : 0;
  for (auto& colour : cloud.colours)
    for (auto& value : colour)
      value = (value + (1 << bits >> 1)) >> bits;
}

void toGbr(const Descriptions& descriptions, Cloud& cloud)
{
  if (descriptions[0].params.cicp_matrix_coefficients_idx != 1)
    return;
  auto level = [](double value) { return uint16_t(std::min(255., std::max(0., std::round(value)))); };
  for (auto& c : cloud.colours) {
    const double y = c[0], cb = c[1] - 128., cr = c[2] - 128.;
    c = {{level(y - 0.1873 * cb - 0.4681 * cr), level(y + 1.8556 * cb), level(y + 1.5748 * cr)}};
  }
}

struct Host {
  std::ofstream out;
  bool converts;

  void write(Kind kind, int number, const Cloud& cloud)
  {
    put(out, Header{{kind, int(cloud.getPointCount()), number, 0, 0, 0, 0, 0, cloud.hasColors()}});
    put(out, cloud.positions);
    put(out, cloud.colours);
    out.flush();
  }

  void onOutputBuffer(const Unit& unit)
  {
    put(out, Header{{kUnit, int(unit.size()), unit.type}});
    put(out, unit);
  }

  void output(const Frame& frame)
  {
    if (bqe::holds(frame, scale, converts ? &toGbr : nullptr, [this](const Frame& held) { output(held); }))
      return;
    Cloud cloud = frame.cloud;
    scale(frame.attrDesc, cloud);
    if (converts)
      toGbr(frame.attrDesc, cloud);
    for (auto& position : cloud.positions)
      for (int k = 0; k < 3; k++)
        position[k] = int32_t((position[k] + frame.outputOrigin[k]) * frame.outputUnitLength);
    write(kOutput, frame.frameNum, cloud);
  }
};

int main(int argc, char** argv)
{
  std::ifstream in(argv[1], std::ios::binary);
  const std::string mode = argc > 3 ? argv[3] : "";
  Host host{std::ofstream(argv[2], std::ios::binary), mode == "convert"};
  Frame frame = {};  // reused, as the real hosts' is
  frame.outputUnitLength = mode == "halved" ? 2 : 1;
  std::fill_n(frame.outputOrigin, 3, mode == "halved" ? 128 : 0);
  for (Header h; get(in, h), in;) {
    if (h[0] == kUnit) {
      Unit unit;
      unit.type = h[2];
      unit.resize(h[1]);
      get(in, unit);
      if (!bqe::consumes(&unit))
        host.onOutputBuffer(unit);
      continue;
    }
    frame.frameNum = h[2];
    frame.geometry_axis_order = h[3];
    frame.attrDesc = {Description{2, h[5], {true, h[6] != 0, h[4], h[6], 0, 0}}};
    frame.cloud.positions.resize(h[1]);
    frame.cloud.colours.resize(h[8] ? h[1] : 0);
    get(in, frame.cloud.positions);
    get(in, frame.cloud.colours);
    const Sps sps{frame.attrDesc, 1 / frame.outputUnitLength, 1};
    const std::array<int32_t, 3> origin = {};
    Inter inter{true, frame.cloud};
    if (h[0] == kOutput) {
      bqe::noteSlice(h[2], sps, Gps{false}, frame.attrDesc[0], Aps{h[7] - 6, true, 1}, Abh{2, -1}, h[1], h[2] > 0, origin);
      host.output(frame);
      continue;
    }
    if (h[0] == kSlice)
      bqe::predictSlice(h[2], frame.cloud, sps, frame.attrDesc[0], inter, mode == "encode");
    else if (mode == "encode")
      bqe::filterReference(h[2], inter.referencePointCloud, sps, frame.cloud, 1, origin);
    else
      bqe::filterReference(h[2], inter.referencePointCloud, sps);
    bqe::emitUnits<Unit>(&host);
    host.write(Kind(h[0]), frame.frameNum, inter.referencePointCloud);
  }
  bqe::finish();
}
