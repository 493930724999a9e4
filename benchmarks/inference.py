"""Times inference beside the better of ONNX Runtime and OpenVINO, from Python and from C++, and prints a table."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median

import numpy as np
from timing import repeat

# The input's shape, and the large batch.
PAPERS = {
    "net_a": ((3, 32, 32), 64, {}),
    "net_b": ((3, 32, 32), 64, {"pool": "nn-16-1"}),
    "net_c": ((3, 32, 32), 64, {"pool": "nn-4-1"}),
    "net_d": ((3, 227, 227), 8, {}),
    "lenet_norb": ((2, 96, 96), 64, {"connections": False}),
}
IMPORTED = ["resnet18", "resnet50", "mobilenet_v2", "vgg11", "like_efficientnet_b0", "unet"]


def write_files(name, stem):
    """Gives the shapes to time. The papers' networks are exported by Hubel, and the others imported from PyTorch."""
    import hubel as hb

    if name in PAPERS:
        shape, batch, options = PAPERS[name]
        hb.manual_seed(0)
        model = hb.compile(getattr(hb.models, name)(**options), np.zeros((1, *shape), np.float32))
        hb.onnx.save(model, f"{stem}.onnx")
    else:
        import torch
        from imported_networks import NETWORKS

        shape, batch = (3, 224, 224), 16 if name != "unet" else 4
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            open_batch = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
            torch.onnx.export(
                NETWORKS[name]().eval(), torch.zeros(1, *shape), f"{stem}.onnx", dynamo=False, **open_batch
            )
        model = hb.onnx.load(f"{stem}.onnx")
    model.save(f"{stem}.hubel")
    return [(1, *shape), (batch, *shape)]


def runner(side, stem, x, threads):
    """Each peer is told the exact shape, which lets it fold the shape arithmetic."""
    if side == "hubel":
        import hubel as hb

        hb.set_num_threads(threads)
        model = hb.load(f"{stem}.hubel")
        return lambda: model(x).numpy()
    if side == "OpenVINO":
        # Importing the package would otherwise report its use over the network.
        sys.modules["openvino_telemetry"] = None
        import openvino

        core = openvino.Core()
        network = core.read_model(f"{stem}.onnx")
        network.reshape(x.shape)
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        request = core.compile_model(network, "CPU", settings).create_infer_request()
        return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]
    import onnx
    import onnxruntime

    proto = onnx.load(f"{stem}.onnx")
    for dim, size in zip(proto.graph.input[0].type.tensor_type.shape.dim, x.shape, strict=True):
        dim.dim_value = size
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    feed = {proto.graph.input[0].name: x}
    return lambda: session.run(None, feed)[0]


def serve(side, stem, threads, *shape):
    """Saves its output, and then answers each count with that many times in seconds."""
    run = runner(side, stem, np.random.default_rng(0).standard_normal(tuple(map(int, shape)), np.float32), int(threads))
    np.save(f"{stem}-{side}.npy", run())
    for line in sys.stdin:
        print(json.dumps(repeat(run, int(line))), flush=True)


def ask(process, count):
    time.sleep(0.1)  # Lets the other sides' idle threads stop spinning.
    print(count, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def compare(stem, shape, options):
    arguments = [stem, str(options.threads), *map(str, shape)]
    commands = {
        side: [sys.executable, __file__, "--serve", side, *arguments] for side in ("hubel", "ONNX Runtime", "OpenVINO")
    }
    if options.cpp:
        commands["C++"] = [options.cpp, *arguments]
    sides = {
        side: subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for side, command in commands.items()
    }
    counts = {side: 0 for side, process in sides.items() if ask(process, 1)}
    counts = {side: max(2, round(0.15 / min(ask(sides[side], 2)))) for side in counts}
    ours = np.load(f"{stem}-hubel.npy")
    for peer in ("ONNX Runtime", "OpenVINO"):
        assert np.linalg.norm(ours - np.load(f"{stem}-{peer}.npy")) < 1e-4 * np.linalg.norm(ours), f"{peer} differs"
    times = {side: [] for side in sides}
    for _ in range(options.rounds):
        for side, process in sides.items():
            times[side] += ask(process, counts[side])
    for process in sides.values():
        process.communicate()
    ms = {side: 1000 * median(values) for side, values in times.items()}
    best = min("ONNX Runtime", "OpenVINO", key=ms.get)
    ratios = [f"**{ms[best] / ms[side]:.2f}x**" if side in ms else "" for side in ("hubel", "C++")]
    return f"| {Path(stem).name} | {shape[0]} | {ms['hubel']:.3g} | {ms[best]:.3g} ({best}) | {' | '.join(ratios)} |"


def build_cpp_side(folder):
    package = subprocess.check_output([sys.executable, "-m", "hubel", "--cmake-dir"], text=True).strip()
    for step in (["-S", Path(__file__).parent, "-B", folder, f"-Dhubel_DIR={package}"], ["--build", folder]):
        subprocess.run(["cmake", *step], check=True, stdout=subprocess.DEVNULL)
    return f"{folder}/inference"


def main():
    import hubel

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"of: {', '.join([*PAPERS, *IMPORTED])}")
    parser.add_argument("--threads", type=int, default=hubel.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5, help="how often the sides take turns")
    parser.add_argument("--no-cpp", dest="cpp", action="store_false", help="leave out the C++ program")
    options = parser.parse_args()
    print(f"{options.threads} threads, {hubel.get_instruction_set()}, float32\n")
    print("| Network | Batch | Hubel, ms | Best peer, ms | From Python | From C++ |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        options.cpp = options.cpp and build_cpp_side(folder)
        for name in options.only or [*PAPERS, *IMPORTED]:
            for shape in write_files(name, f"{folder}/{name}"):
                print(compare(f"{folder}/{name}", shape, options), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
