/* The C interface between a codec and the BQE plugin. Part of bqe-codec; BSD-3-Clause. */
#ifndef BQE_ABI_H
#define BQE_ABI_H

#include <stddef.h>
#include <stdint.h>

#define BQE_ABI_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* A view of the host's buffers. */
typedef struct bqe_frame {
  int64_t points;
  const int32_t* positions; /* points x 3, in axis_order */
  uint16_t* colours;        /* points x 3; null if the frame has none */
  int32_t number;           /* the frame counter; a jump is a cut */
  int32_t axis_order;       /* geometry_axis_order */
  int32_t matrix;           /* 0: G, B, R.  1: BT.709 Y, Cb, Cr.  8: YCgCo-R */
  int32_t bit_depth;        /* of the integer part; YCgCo-R counts its extra bit */
  int32_t fraction_bits;
  int32_t qp;               /* luma, on the scale of 8-bit colours */
  int32_t lossless;
} bqe_frame;

typedef struct bqe_unit {
  int32_t type;
  size_t size;
  const char* data;
} bqe_unit;

/* Calls come from one thread. A negative result is a failure, which `error` describes. */
typedef struct bqe_api {
  int32_t version;
  const char* (*error)(void);
  int (*open)(void);
  int (*close)(void);

  /* Post-loop. A pushed frame's buffers stay valid until `pull` has returned 1 for it; by then its colours are
   * enhanced, in place. Frames finish in order. `pull` never blocks; after `flush`, it yields every frame. */
  int (*push)(const bqe_frame* frame);
  int (*pull)(void);
  int (*flush)(void);

  /* Each unit of the stream, before the decoder sees it: 1 if the plugin has consumed it. */
  int (*read_unit)(const bqe_unit* unit);
  /* The next unit that the encoder is to write, valid until the next call: 1 if there is one. */
  int (*emit_unit)(bqe_unit* unit);

  /* In-loop. A frame has become the reference, and may be changed in place. The encoder gives its `source`. */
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
