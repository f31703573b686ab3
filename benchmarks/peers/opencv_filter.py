"""The script that an OpenCV user writes. Usage: FILTER INPUT OUTPUT.

A directory runs on a process pool, and `-` is a pipe of PPM frames. FILTER may be a kernel's file.
"""

import os
import sys

import cv2
import numpy as np

SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)


def compute_magnitude(gray):
    return cv2.magnitude(cv2.Sobel(gray, cv2.CV_32F, 1, 0), cv2.Sobel(gray, cv2.CV_32F, 0, 1))


def render_magnitude(gray):
    values = compute_magnitude(gray)
    return cv2.convertScaleAbs(values, alpha=255 / float(values.max()))


def render_sobel(gray):
    derivative = cv2.Sobel(gray, cv2.CV_32F, 1, 0)
    return cv2.convertScaleAbs(derivative, alpha=127 / cv2.norm(derivative, cv2.NORM_INF), beta=127)


def detect_color_edges(photo):
    """Nearer to the work of `cnn edges`: a wide blur, three channels, and a threshold from the image."""
    lab = cv2.GaussianBlur(cv2.cvtColor(photo, cv2.COLOR_BGR2Lab), (0, 0), 4.5)
    dx, dy = cv2.Sobel(lab, cv2.CV_16S, 1, 0), cv2.Sobel(lab, cv2.CV_16S, 0, 1)
    high = np.percentile(np.hypot(dx[::5, ::5], dy[::5, ::5]).max(axis=2), 88)
    return cv2.Canny(dx, dy, 0.6 * high, high, L2gradient=True)


def apply_chain(photo):
    gray = cv2.cvtColor(cv2.GaussianBlur(photo.astype(np.float32), (17, 17), 2), cv2.COLOR_BGR2GRAY)
    pooled = cv2.dilate(cv2.Sobel(gray, cv2.CV_32F, 1, 0), np.ones((2, 2), np.uint8))[1::2, 1::2]
    return cv2.convertScaleAbs(pooled, alpha=127 / cv2.norm(pooled, cv2.NORM_INF), beta=127)


def apply_kernel_file(photo):
    kernel = np.loadtxt(sys.argv[1])
    return cv2.filter2D(photo, -1, kernel) if kernel.ndim == 2 else cv2.sepFilter2D(photo, -1, kernel, kernel)


ON_GRAY = {
    "gradient-magnitude": render_magnitude,
    "sobel": render_sobel,
    "edges": lambda gray: cv2.Canny(cv2.GaussianBlur(gray, (5, 5), 0), 100, 200),
    "edges --threshold": lambda gray: cv2.compare(compute_magnitude(gray), 120, cv2.CMP_GT),
}
ON_COLOR = {
    "color edges": detect_color_edges,
    "chain": apply_chain,
    "sharpen": lambda photo: cv2.filter2D(photo, -1, SHARPEN),
    "gaussian:3": lambda photo: cv2.GaussianBlur(photo, (25, 25), 3),
    "pool max": lambda photo: cv2.dilate(photo, np.ones((2, 2), np.uint8))[1::2, 1::2],
    "pool avg": lambda photo: cv2.resize(photo, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
}
is_gray = sys.argv[1] in ON_GRAY
apply = (ON_GRAY | ON_COLOR).get(sys.argv[1], apply_kernel_file)


def convert(source, destination):
    flags = cv2.IMREAD_GRAYSCALE if is_gray else cv2.IMREAD_ANYCOLOR
    cv2.imwrite(destination, apply(cv2.imread(source, flags | cv2.IMREAD_ANYDEPTH)))


def convert_stream(pipe):
    while pipe.readline():
        width, height = map(int, pipe.readline().split())
        pipe.readline()
        frame = np.frombuffer(pipe.read(height * width * 3), np.uint8).reshape(height, width, 3)
        result = apply(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if is_gray else frame)
        sys.stdout.buffer.writelines([b"P%d\n%d %d\n255\n" % (3 + result.ndim, width, height), result])


if __name__ == "__main__":
    source, destination = sys.argv[2:]
    if source == "-":
        convert_stream(sys.stdin.buffer)
    elif os.path.isdir(source):
        from multiprocessing import Pool

        os.makedirs(destination, exist_ok=True)
        pairs = [(f"{source}/{name}", f"{destination}/{name[:-4]}.png") for name in os.listdir(source)]
        with Pool(initializer=cv2.setNumThreads, initargs=(1,)) as pool:
            pool.starmap(convert, pairs)
    else:
        convert(source, destination)
