"""Fixed-point inference and the precision scan, beside hls4ml's C simulation of the same networks."""

import tempfile
import time

import numpy as np
from measuring import Row, best_seconds

from twin.models.fabric.hls import build_hls
from twin.models.fabric.hls_settings import HlsSettings
from twin.models.fabric.scan import scan_precision
from twin.models.fabric.topologies import baler_encoder

SETTINGS = HlsSettings(precision="ap_fixed<16,6>")
SAMPLES = {"tiny": 20_000, "large": 2000}


def hls4ml_model(network, folder):
    from hls4ml.model import ModelGraph

    layers = [{"class_name": "Input", "name": "x", "input_shape": list(network.input_shape)}]
    for layer in network.layers:
        sizes = dict(zip(("n_out", "n_in"), layer.weights.shape, strict=True))
        layers.append(
            sizes
            | {
                "class_name": "Dense",
                "name": layer.name,
                "weight_data": layer.weights.T,
                "bias_data": layer.bias,
            }
        )
        if layer.activation != "linear":
            layers.append(
                {"class_name": "Activation", "name": f"{layer.name}_relu", "activation": layer.activation}
            )
    named = {each["name"]: {"Precision": SETTINGS.precision} for each in layers}
    hls = {"Model": {"Precision": SETTINGS.precision, "ReuseFactor": 1}, "LayerName": named}
    config = {"Backend": "Vivado", "IOType": "io_parallel", "ProjectName": "bench", "OutputDir": folder}
    return ModelGraph.from_layer_list(config | {"HLSConfig": hls}, layers)


def measure_network(size: str, count: int) -> list[Row]:
    network = baler_encoder(size)
    samples = np.random.default_rng(0).uniform(-1, 1, (count, 20)).astype(np.float32)
    arithmetic = build_hls(network, SETTINGS).arithmetic
    with tempfile.TemporaryDirectory() as folder:
        theirs = hls4ml_model(network, folder)
        compile_s = best_seconds(theirs.compile, 1, time.perf_counter)
        assert np.array_equal(theirs.predict(samples[:200]), arithmetic.run(samples[:200]))
        theirs_s = best_seconds(lambda: theirs.predict(samples), 2)
    ours_s = best_seconds(lambda: arithmetic.run(samples))
    scan_s = best_seconds(
        lambda: scan_precision(network, SETTINGS, samples[:1000], range(3, 13), range(3, 13)),
        2,
        time.perf_counter,
    )
    name = f"Baler's {size} encoder"
    return [
        Row(f"{name} at {SETTINGS.precision}: one inference, of {count:,}", 1e6 * ours_s / count, "us"),
        Row(
            f"{name}: speed against hls4ml's C simulation through predict()",
            theirs_s / ours_s,
            "x",
            at_least=10,
        ),
        Row(f"{name}: a scan of 100 formats on 1,000 samples", scan_s, "s"),
        Row(
            f"{name}: that scan, in hls4ml compilations of it", scan_s / compile_s, "compilations", at_most=2
        ),
    ]


def measure() -> list[Row]:
    return [row for size, count in SAMPLES.items() for row in measure_network(size, count)]
