from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bqe_codec.frames.colour import YCBCR_TO_RGB, ColourSpace
from bqe_codec.frames.synthetic import ball
from bqe_codec.geometry.octree import OCTANTS, ONE, STENCIL, Octree, find_cube
from bqe_codec.geometry.raht import BIN_OF_QP_0, all_residuals, spectrum
from bqe_codec.geometry.raht_origin import OriginSearch
from bqe_codec.geometry.recolour import recolour
from bqe_codec.geometry.shot import Shot
from bqe_codec.geometry.ycbcr import RGB, as_decoded, as_words, corrected, to_ycbcr
from bqe_codec.kernels.buffers import forget_buffers, recycled
from bqe_codec.postfilter.default1.references import aligned_frames
from bqe_codec.postfilter.paper.patches import PATCH, nearest_colours, patches

seeds = st.integers(0, 2**32)


def tree_of(cloud, shift=0):
    return Octree(torch.from_numpy(cloud.positions + np.float32(shift)).int(), to_ycbcr(cloud.colours))


def random_tree(rng, side, corner):
    count = rng.integers(1, 400)
    voxels, colours = rng.integers(side, size=(count, 3)) + corner, rng.integers(256 * ONE, size=(count, 3))
    return voxels, colours, Octree(torch.tensor(voxels).int(), torch.tensor(colours).short())


@given(seeds, st.sampled_from([1, 3, 9, 40, 2**20]), st.integers(-(2**29), 2**29))
def test_octree_agrees_with_brute_force(seed, side, corner):
    voxels, colours, tree = random_tree(np.random.default_rng(seed), side, corner)
    np.testing.assert_array_equal(tree.voxels()[tree.voxel_of], voxels)
    for index in range(len(tree)):
        assert tree.levels[0].colour[index].tolist() == np.floor(colours[tree.voxel_of == index].mean(0)).tolist()
    for level in range(3):
        cells = [tuple(cell) for cell in (tree.levels[level].centre >> 6 + level).tolist()]
        assert set(cells) == {tuple(cell) for cell in (voxels - tree.origin >> level).tolist()}
        place = {cell: index for index, cell in enumerate(cells)}
        wanted = [[place.get(tuple(cell + offset), len(cells)) for offset in STENCIL] for cell in cells]
        assert tree.neighbours(level).tolist() == wanted
    assert tree.levels[-1].count.tolist() == [len(tree)]
    assert (tree.low, tree.high) == (tuple(voxels.min(0)), tuple(voxels.max(0)))
    for below, above in pairwise(tree.levels):
        parent, octant = below.slot >> 3, below.slot & 7
        assert above.children[parent, octant].tolist() == list(range(len(below)))
        assert (above.children < len(below)).sum() == len(below)
        assert above.first.tolist() == [0, *parent.bincount().cumsum(0).tolist()]
        for own, theirs in ((above.centre, below.centre), (above.colour, below.colour)):
            sums = torch.zeros_like(own).long().index_add_(0, parent, theirs.long() * below.count[:, None])
            assert torch.equal(own, (sums + above.count[:, None] // 2) // above.count[:, None])


@given(seeds, st.tuples(*[st.integers(-12 * ONE, 12 * ONE)] * 3))
def test_recolouring_is_trilinear_over_occupied_cells(seed, move):
    rng = np.random.default_rng(seed)
    (*_, tree), (*_, other) = random_tree(rng, 9, -4), random_tree(rng, 12, -2)
    found = recolour(tree, other, torch.tensor(move).int().repeat(len(tree.levels[2]), 1)).numpy()
    gaps = (tree.voxels()[:, None] - other.voxels()).numpy() + np.array(move) / ONE
    weights = (1 - np.abs(gaps)).clip(0).prod(axis=2)
    assert np.array_equal(found[:, 3] > 0, ((gaps >= -1) & (gaps < 1)).all(axis=2).any(axis=1))
    solid = weights.sum(1) > 0.3
    wanted = weights[solid] @ other.levels[0].colour.numpy() / weights[solid].sum(1, keepdims=True)
    np.testing.assert_allclose(found[solid, :3], wanted, atol=ONE)


@given(seeds, st.sampled_from([(0, 8), (0, 10), (1, 8), (8, 9)]))
def test_colour_spaces_agree_and_invert(seed, label):
    rng, space = np.random.default_rng(seed), ColourSpace.coded(*label)
    rgb = rng.integers(20, 236, (50, 3))
    r, g, b = rgb.T
    orange = r - b
    green = g - (b + (orange >> 1))
    stored = {
        (0, 8): np.c_[g, b, r],
        (0, 10): np.rint(np.c_[g, b, r] * 1023 / 255),
        (1, 8): np.rint(to_ycbcr(rgb).numpy() / ONE),
        (8, 9): np.c_[b + (orange >> 1) + (green >> 1), green + 256, orange + 256],
    }[label].astype(np.uint16)
    np.testing.assert_allclose(to_ycbcr(stored, space), to_ycbcr(rgb), atol=ONE)
    change, same = torch.tensor(rng.integers(-4 * ONE, 4 * ONE, (50, 3))).short(), torch.arange(50).int()
    np.testing.assert_array_equal(corrected(as_words(stored), space, 0 * change, same), stored)
    moved = to_ycbcr(corrected(as_words(stored), space, change, same), space) - to_ycbcr(stored, space)
    np.testing.assert_allclose(moved / ONE, change / ONE, atol=0.6)


def test_the_rounding_to_rgb_is_undone_only_after_a_decoder():
    rng = np.random.default_rng(0)
    whole = rng.integers((60, 110, 110), (200, 146, 146), (500, 3))
    rgb, uncoded = np.rint((whole - (0, 128, 128)) @ YCBCR_TO_RGB.T).astype(np.uint8), rng.integers(256, size=(500, 3))
    np.testing.assert_array_equal(as_decoded(to_ycbcr(rgb)), whole * ONE)
    np.testing.assert_array_equal(as_decoded(to_ycbcr(uncoded)), to_ycbcr(uncoded))
    change, same = rng.integers(-ONE, ONE, (500, 3)), torch.arange(500).int()
    exact = rgb + change / ONE @ YCBCR_TO_RGB.T
    result = corrected(as_words(rgb), RGB, torch.tensor(change).short(), same)
    np.testing.assert_allclose(result, exact, atol=1)
    jointly, singly = (np.square((rounded - exact) @ RGB.matrix.T).sum(1) for rounded in (result, np.rint(exact)))
    assert (jointly < singly + 0.02).all() and jointly.mean() < 0.96 * singly.mean()


def test_motion_is_found_and_chained():
    shot, cloud = Shot(), ball(0)
    for time in range(4):
        shot.add(time, tree_of(cloud, np.array([7, -4, 3]) * time))
    aligned = aligned_frames(shot, 0, (1, 3), (1,))
    error = (aligned[..., 0] - shot.trees[0].levels[0].colour[:, 0]).abs().float().mean(1) / ONE
    assert error[0] < 0.5 and error[1] < 1 and error[2] > 20


def test_far_frames_are_averaged_into_the_outer_references():
    shot, cloud = Shot(), ball(0, 30)
    for time, level in enumerate((0, 10, 20, 50, 80)):
        shot.add(time, tree_of(cloud.with_colours(np.full_like(cloud.colours, level))))
    aligned = aligned_frames(shot, 0, (-2, -1, 1, 2), (), pooled=(2, 2))
    assert (aligned[..., 0].median(1).values / ONE).tolist() == pytest.approx([0, 0, 10, 50], abs=0.05)


def test_an_unrelated_frame_lends_nothing():
    shot = Shot()
    for time, shift in enumerate((0, 400, 0)):
        shot.add(time, tree_of(ball(0), shift))
    assert not aligned_frames(shot, 0, (1, 2), (1,)).any()


@pytest.mark.parametrize("shift", [(0, 0, 0), (5, 18, 27)])
def test_the_origin_and_the_step_are_read_from_decoded_colours(clip, shift):
    _, decoded, qp = clip
    voxels = torch.from_numpy(decoded[0].positions).int() + torch.tensor(shift).int()
    tree = OriginSearch().tree(voxels, to_ycbcr(decoded[0].colours))
    assert not (np.subtract(tree.origin, shift) % 4).any()
    luma = spectrum(tree, all_residuals(tree))[:2, :2].sum((0, 1))[BIN_OF_QP_0:]
    assert int(luma[25:].argmax()) + 25 == qp


def test_patches_cover_every_point_about_twice():
    tree = tree_of(ball(0))
    members = patches(tree)
    assert members.shape[1] == PATCH and 1.9 < members.numel() / len(tree) < 2.4
    assert len(members.unique()) == len(tree)
    assert torch.equal(members, patches(tree))
    assert torch.equal(nearest_colours(tree, tree), tree.levels[0].colour)


def test_a_buffer_is_handed_on_only_after_its_last_view_has_gone():
    forget_buffers()
    like, size = torch.empty(0, dtype=torch.int32), 1 << 20
    view = recycled(like, size).fill_(7)[100:].numpy()
    other = recycled(like, size).fill_(8)
    assert (view == 7).all()
    del view
    assert (recycled(like, size - 1) == 7).all() and (other == 8).all()
    forget_buffers()
    assert not recycled(like, size).any()


@given(seeds, st.sampled_from([9, 2**20]), st.integers(0, 6))
def test_a_cube_of_cells_is_found_like_each_of_them(seed, side, level):
    rng = np.random.default_rng(seed)
    *_, tree = random_tree(rng, side, 0)
    cells = (tree.levels[level].centre >> 6 + level).tolist()
    place, found = {tuple(cell): index for index, cell in enumerate(cells)}, np.empty(8, np.int32)
    index = tuple(part.numpy() if torch.is_tensor(part) else part for part in tree.index)
    for start in np.array(cells[:20]) - rng.integers(3, size=(len(cells[:20]), 3)):
        find_cube(index, level, *start, found)
        assert found.tolist() == [place.get(tuple(start + octant), len(cells)) for octant in OCTANTS]
