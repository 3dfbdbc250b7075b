import numpy as np

from bqe_codec.frames.ply import write_ply
from bqe_codec.metrics.psnr import decibels, errors

_TYPES = {"f4": "float", "f8": "double", "i4": "int", "i2": "int16", "u1": "uchar", "u2": "ushort"}


def enhance_all(enhancer, clouds, **options):
    done = [c for cloud in clouds for c in enhancer.push(cloud.positions, cloud.colours, **options)]
    return done + enhancer.flush()


def gain(source, decoded, colours):
    return decibels(errors(source, decoded.with_colours(colours))) - decibels(errors(source, decoded))


def write_frames(folder, clouds, first=0):
    for number, cloud in enumerate(clouds, first):
        write_ply(folder / f"f_{number}.ply", cloud)
    return folder


def columns(cloud, coordinates="f4"):
    return {name: cloud.rows[name].astype(coordinates if name in "xyz" else "u1") for name in cloud.properties}


def spell(fields, layout="binary_little_endian", newline="\n", more_header=(), more_data=b""):
    """A PLY file's bytes, written without the package."""
    lines = ["ply", f"format {layout} 1.0", "comment made by hand", f"element vertex {len(fields['x'])}"]
    lines += [f"property {_TYPES[values.dtype.str[1:]]} {name}" for name, values in fields.items()]
    lines += [*more_header, "end_header"]
    if layout == "ascii":
        lines += [" ".join(map(str, row)) for row in zip(*(values.tolist() for values in fields.values()), strict=True)]
        return (newline.join(lines) + newline).encode() + more_data
    order = ">" if "big" in layout else "<"
    rows = np.empty(len(fields["x"]), [(name, order + values.dtype.str[1:]) for name, values in fields.items()])
    for name, values in fields.items():
        rows[name] = values
    return (newline.join(lines) + newline).encode() + rows.tobytes() + more_data


def spellings(cloud):
    """Files that all hold `cloud`."""
    clean, count = columns(cloud), len(cloud.rows)
    order = np.random.default_rng(0).permutation(count)
    faces = ("element face 0", "property list uchar int vertex_index")
    return {
        "ascii": spell(clean, "ascii"),
        "ascii-crlf": spell(clean, "ascii", "\r\n"),
        "binary-crlf": spell(clean, newline="\r\n"),
        "big-endian": spell(clean, "binary_big_endian"),
        "int": spell(columns(cloud, "i4")),
        "decoder": spell(
            {k: columns(cloud, "f8")[k] for k in ("x", "y", "z", "green", "blue", "red")}, more_header=faces
        ),
        "shuffled": spell({name: values[order] for name, values in clean.items()}),
        "extras": spell({"nx": np.linspace(-1, 1, count, dtype="f4")} | clean | {"alpha": np.full(count, 7, "u1")}),
    }


def in_order(cloud):
    """Positions and colours, sorted by position."""
    order = np.lexsort(cloud.positions.T)
    return cloud.positions[order], cloud.colours[order]
