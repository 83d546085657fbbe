"""Products, sums and joins of an hls4ml core."""

import math

import numpy as np

from twin.models.fabric import program
from twin.models.fabric.assembler import EXACT, weight_rows
from twin.models.fabric.fixed import Format, Integers
from twin.models.fabric.hls_cost import dsp_per_multiplier, reuse_factor, tree_levels
from twin.models.fabric.hls_datapath import Datapath, FormatError, table_address
from twin.models.network import (
    Conv,
    Dense,
    Join,
    LayerNorm,
    Pool,
    Scale,
)

_DEVIATION_LEVELS = 4096


def add_matrix(path: Datapath, layer: Dense | Conv) -> None:
    weight, bias, accum, result = path.formats
    weights = weight_rows(path.constants("weight", layer.weights))
    biases = accum.integers(path.constants("bias", layer.bias) * bias.step)[0]
    reads = path.code.windows(layer, path.tensor)
    reuse = reuse_factor(layer.name, len(weights), len(biases), path.settings)
    unrolled = path.settings.strategy == "latency"
    # With the resource strategy, each pass of the shared multipliers takes every `reuse`-th input.
    order = np.argsort(np.arange(len(weights)) % (1 if unrolled else reuse), kind="stable")
    product = path.cast(
        accum, path.format.bits + weight.bits, path.format.fraction_bits + weight.fraction_bits
    )
    casts = product, path.cast(result, accum.bits, accum.fraction_bits)
    shape = layer.output_shape(path.tensor.shape)
    path.tensor = path.code.matrix(layer.name, reads[:, order], shape, weights[order], biases, casts)
    # Unrolled, a zero needs no multiplier; nor does a power of two, unless the multipliers are shared.
    needed = np.count_nonzero(np.bitwise_count(weights) > (reuse == 1)) if unrolled else weights.size
    multipliers = math.ceil(needed / reuse)
    path.cost(
        type(layer).__name__.lower(),
        multiplications=weights.size * len(reads),
        reuse_factor=reuse,
        interval_cycles=reuse * len(reads),
        dsp=multipliers * dsp_per_multiplier(path.format.bits, weight.bits),
        multiplier_levels=1,
        logic_levels=tree_levels(len(weights) + 1),
    )


def add_scale(path: Datapath, layer: Scale) -> None:
    weight, bias, _, result = path.formats
    factors, offsets = path.constants("weight", layer.factor), path.constants("bias", layer.offset)
    product_fraction = path.format.fraction_bits + weight.fraction_bits
    fraction = max(product_fraction, bias.fraction_bits)
    integer_bits = max(path.format.integer_bits + weight.integer_bits, bias.integer_bits)
    cast = path.cast(result, integer_bits + fraction, fraction)
    pair = factors << fraction - product_fraction, offsets << fraction - bias.fraction_bits
    path.tensor = path.code.paired(path.name, program.AFFINE, path.tensor, pair, cast)
    reuse = path.settings.of(path.name).reuse_factor or path.settings.reuse_factor
    # A power of two is only wiring.
    products = int(np.count_nonzero(np.bitwise_count(factors) > 1))
    path.cost(
        "scale",
        multiplications=products,
        reuse_factor=reuse,
        interval_cycles=max(1, min(reuse, products)),
        dsp=math.ceil(products / reuse) * dsp_per_multiplier(path.format.bits, weight.bits),
        multiplier_levels=int(products > 0),
        logic_levels=1,
    )


def add_pool(path: Datapath, layer: Pool) -> None:
    accum, area = path.formats.accum, math.prod(layer.window)
    summed = accum if layer.kind == "average" else path.format
    casts = path.cast(accum), path.cast(path.formats.result, summed.bits, summed.fraction_bits)
    path.tensor = path.code.pool(layer, path.tensor, area, casts)
    path.cost("pool", logic_levels=tree_levels(area))


def add_join(path: Datapath, layer: Join) -> None:
    """As hls4ml's merges: the exact result takes the layer's type."""
    other, form, after = path.kept[layer.slot]
    own, result, products = path.format, path.formats.result, 0
    path.after += after
    if layer.kind == "multiply":
        cast = path.cast(result, own.bits + form.bits, own.fraction_bits + form.fraction_bits)
        path.tensor = path.code.joined(path.name, program.PRODUCT, path.tensor, other, cast=cast)
        products = other.size
    elif layer.kind in ("add", "subtract"):
        fraction = max(own.fraction_bits, form.fraction_bits)
        sign = 1 if layer.kind == "add" else -1
        factors = 1 << fraction - own.fraction_bits, sign << fraction - form.fraction_bits
        cast = path.cast(result, max(own.integer_bits, form.integer_bits) + 1 + fraction, fraction)
        path.tensor = path.code.joined(path.name, program.WEIGHTED_PAIR, path.tensor, other, factors, cast)
    else:
        one, other = _converted(path, path.tensor, own, result), _converted(path, other, form, result)
        if layer.kind == "concatenate":
            path.tensor = np.append(one, other)
        else:
            operation = program.MAXIMUM if layer.kind == "maximum" else program.MINIMUM
            path.tensor = path.code.joined(path.name, operation, one, other)
    path.cost(
        layer.kind,
        multiplications=products,
        dsp=products * dsp_per_multiplier(own.bits, form.bits),
        multiplier_levels=int(products > 0),
        logic_levels=int(layer.kind not in ("multiply", "concatenate")),
    )


def _converted(path: Datapath, tensor: Integers, source: Format, target: Format) -> Integers:
    cast = path.cast(target, source.bits, source.fraction_bits)
    return path.code.paired(path.name, program.AFFINE, tensor, (1, 0), cast)


def add_layer_norm(path: Datapath, layer: LayerNorm) -> None:
    """The twin's own way: exact sums, and a table of inverse deviations with geometric steps."""
    code, name, span, form = path.code, path.name, layer.span, path.format
    if 2 * (form.bits + 1) + span.bit_length() > 62:
        raise FormatError(f"Layer '{name}': the squares of {form} need over 62 bits. Give its input fewer.")
    values = path.tensor.reshape(-1, span)
    if layer.centred:
        means = code.step(name, program.SUM, values, (len(values), 1), (), span)
        values = code.joined(name, program.WEIGHTED_PAIR, values, np.repeat(means, span), (1, -1))
    squares = code.joined(name, program.PRODUCT, values, values)
    variances = code.step(name, program.SUM, squares, (len(values),), (), span)
    largest = (2 * form.high + 2) ** 2
    levels = np.unique(np.geomspace(1, largest, _DEVIATION_LEVELS).astype(np.int64))
    counts = code.threshold(
        name,
        variances,
        lambda stored: np.searchsorted(levels, stored, "right"),
        (1, len(levels)),
        (0, largest),
    )
    middles = np.append(0, (levels + np.append(levels[1:] - 1, largest)) / 2) * form.step**2
    fraction = form.bits + 2
    table = np.rint(2.0**fraction / np.sqrt(np.maximum(middles, form.step**2) + layer.epsilon))
    address = table_address(table.size)
    inverses = code.step(name, program.TABLE, counts.reshape(-1, 1), counts.shape, table, 0, (address, EXACT))
    cast = path.cast(
        path.formats.result,
        span.bit_length() + form.fraction_bits + fraction,
        form.fraction_bits + fraction,
    )
    scaled = code.joined(name, program.PRODUCT, values, np.repeat(inverses, span), cast=cast)
    path.tensor = scaled.reshape(path.tensor.shape)
    path.cost(
        "layer_norm",
        multiplications=2 * values.size,
        dsp=2 * values.size * dsp_per_multiplier(form.bits, form.bits),
        multiplier_levels=4,
        logic_levels=(1 + layer.centred) * tree_levels(span) + 1,
    )
