"""A slow, plain model of the decoding process that docs/syntax.md and its pages specify.

It follows that text, in its names and its order, and imports nothing from bqe_codec. When the two disagree, mend the
text or the product first: a change made only here proves nothing.
"""
