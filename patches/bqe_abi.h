/* The C interface between a codec and the BQE plugin. Part of bqe-codec; BSD-3-Clause.
 *
 * A struct that starts with `size` may grow at its end without a new version: whoever fills it sets `size`, and a
 * reader takes the fields beyond that as zero. The Python side reads its layouts from this file.
 */
#ifndef BQE_ABI_H
#define BQE_ABI_H

#include <stddef.h>
#include <stdint.h>

#define BQE_ABI_VERSION 2

#ifdef __cplusplus
extern "C" {
#endif

/* How one slice's colours were coded. */
typedef struct bqe_slice {
  int32_t size;
  int32_t points;         /* slices follow each other in the frame's buffers */
  int32_t transform;      /* 0: RAHT.  1: predicting.  2: lifting.  3: raw */
  int32_t inter;
  int32_t raht_origin[3]; /* in coding coordinates */
  int32_t layers;         /* of QPs, coarse to fine; the last holds for all finer ones */
  int32_t luma_qp[32];    /* as the quantiser gets them: every offset added, and clipped */
  int32_t chroma_qp[32];
} bqe_slice;

/* What the codec knows of a frame. */
typedef struct bqe_side_info {
  int32_t size;
  int32_t number;           /* the frame counter; a jump is a cut */
  int32_t axis_order;       /* geometry_axis_order */
  int32_t matrix;           /* of the coded colours.  0: G, B, R.  1: BT.709 Y, Cb, Cr.  8: YCgCo-R */
  int32_t output_matrix;    /* of the output colours */
  int32_t bit_depth;        /* white is 2^bit_depth - 1 */
  int32_t chroma_zero;      /* Cg and Co of grey */
  int32_t fraction_bits;    /* a coded value v means v * colour_scale / 2^fraction_bits + colour_offset */
  int32_t colour_scale;
  int32_t colour_offset;
  int32_t trisoup;
  int32_t slice_count;
  double position_step;     /* positions are coding coordinates times this, rounded */
  double geometry_scale;    /* coding coordinates are the source's times this */
  const bqe_slice* slices;  /* each `size` bytes after the one before */
  /* Only an encoder gives these. */
  int32_t base_qp;          /* of colour, before any offset */
  int32_t intra_period;     /* frames between random access points; 1 without inter prediction */
  int32_t frame_count;
  int32_t predicts;         /* whether it calls `predict_slice` */
  /* For a frame that is being output. */
  int32_t takes_points;     /* whether the host applies `bqe_points`, `on_source_grid` included */
  int32_t origin[3];        /* coding coordinates plus this are the source's times `geometry_scale`, rounded */
} bqe_side_info;

/* A view of the host's buffers. */
typedef struct bqe_frame {
  int32_t size;
  int64_t points;
  const int32_t* positions; /* points x 3, in axis_order */
  uint16_t* coded;          /* points x 3, exactly as reconstructed; null if the frame has no colours */
  uint16_t* output;         /* points x 3, as the host would write them; post-loop only */
  const bqe_side_info* side_info;
} bqe_frame;

/* Other points for a finished frame, valid until the next call. With null `positions`, it keeps its own. */
typedef struct bqe_points {
  int32_t size;
  int64_t points;
  const int32_t* positions;
  const uint16_t* output;
  const int32_t* parents; /* the decoded point whose other attributes each one takes */
  int32_t on_source_grid; /* whether `positions` are the source's own coordinates, with no scale or origin to come */
} bqe_points;

typedef struct bqe_unit {
  int32_t type;
  size_t length;
  const char* data;
} bqe_unit;

/* Calls come from one thread. A negative result is a failure, which `error` describes. */
typedef struct bqe_api {
  int32_t version;
  int32_t size; /* later calls, such as one for each RAHT level, are added at the end */
  const char* (*error)(void);
  int (*open)(void);
  int (*close)(void);

  /* Post-loop. A pushed frame's buffers stay valid until `pull` has returned 1 for it; by then its `output` is
   * enhanced, in place. Frames finish in order. `pull` never blocks; after `flush`, it yields every frame. */
  int (*push)(const bqe_frame* frame);
  int (*pull)(bqe_points* replacement);
  int (*flush)(void);

  /* Each unit of the stream, before the decoder sees it: 1 if the plugin has consumed it. */
  int (*read_unit)(const bqe_unit* unit);
  /* The next unit that the encoder is to write, valid until the next call: 1 if there is one. */
  int (*emit_unit)(bqe_unit* unit);

  /* In-loop, in coding coordinates. A frame has become the reference, and its `coded` may be changed in place.
   * The encoder gives its `source`. */
  int (*filter_reference)(const bqe_frame* reference, const bqe_frame* source);
  /* A slice is about to be inter coded: 1 if `prediction` (points x 3) was filled and is to be its reference.
   * In the encoder, the slice holds its source colours. */
  int (*predict_slice)(const bqe_frame* slice, uint16_t* prediction);
} bqe_api;

/* The plugin's one export. */
const bqe_api* bqe_plugin(void);

#ifdef __cplusplus
}
#endif
#endif
