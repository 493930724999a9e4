"""Builds a C++ classifier in each way that CMake offers, and measures a static one's size, build time and start."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import timed_run

import hubel as hb

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/cpp/classify"
WAYS = {
    "add_subdirectory, static": (f'add_subdirectory("{ROOT}" hubel)', "OFF"),
    "FetchContent, shared": (
        f'include(FetchContent)\nFetchContent_Declare(hubel SOURCE_DIR "{ROOT}")\nFetchContent_MakeAvailable(hubel)',
        "ON",
    ),
}


def main(home):
    hb.compile(hb.models.net_a(), np.zeros((1, 3, 32, 32))).save(model := home / "net.hubel")
    Image.new("RGB", (32, 32), "teal").save(image := home / "image.ppm")
    expected = hb.load(model).predict(image)[0].name
    for number, (way, (lines, shared)) in enumerate(WAYS.items()):
        (project := home / str(number)).mkdir()
        text = (EXAMPLE / "CMakeLists.txt").read_text().replace("find_package(hubel CONFIG REQUIRED)", lines)
        (project / "CMakeLists.txt").write_text(text.replace("main.cpp", f'"{EXAMPLE}/main.cpp"'))
        options = ["-GNinja", "-DHUBEL_CUDA=OFF", f"-DBUILD_SHARED_LIBS={shared}"]
        timed_run("cmake", "-S", project, "-B", project / "build", *options)
        timed_run("cmake", "--build", project / "build")
        assert timed_run(project / "build/classify", model, image)[1].split()[0] == expected
        print(f"{way}: Python's answer", flush=True)

    timed_run("cmake", "--install", home / "0/build", "--prefix", home / "installed")
    (home / "installed").rename(home / "moved")
    for number, flags in enumerate(["-s", "-s -static -Wl,--gc-sections"]):
        folder = home / f"static{number}"
        options = ["-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_EXE_LINKER_FLAGS={flags}", "-GNinja"]
        timed_run("cmake", "-S", EXAMPLE, "-B", folder, f"-DCMAKE_PREFIX_PATH={home / 'moved'}", *options)
        seconds, _ = timed_run("cmake", "--build", folder)
        starts = [timed_run(folder / "classify", model, image) for _ in range(11)]
        assert starts[0][1].split()[0] == expected
        first = statistics.median(start for start, _ in starts)
        print(f"from a moved static install, linked with {flags}: {(folder / 'classify').stat().st_size / 1e6:.2f} MB,")
        print(f"  built in {seconds:.1f} s, and done with net_a {1000 * first:.0f} ms after its start")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
