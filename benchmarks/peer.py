"""OpenCV's fast selective search, the peer. Its wheel clashes with ours, so it runs apart."""

import json
import subprocess
import sys
import time
import venv
from pathlib import Path

ENVIRONMENT = Path(__file__).parents[1] / ".venv-peer"


class Peer:
    """`peer(path)` gives the boxes, as x0, y0, x1, y1, and the CPU seconds, decoding included.

    With `checkout`, it is that copy of regionmill instead, and takes "METHOD PATH".
    """

    def __init__(self, python=None, checkout=None):
        if python is None:
            python = ENVIRONMENT / "bin" / "python"
            if not python.exists():
                venv.create(ENVIRONMENT, with_pip=True)
            install = [python, "-m", "pip", "install", "-q", "opencv-contrib-python-headless"]
            subprocess.run(install, check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(
            [python, "-P", __file__, *filter(None, [checkout])], **pipes
        )

    def __call__(self, path):
        print(path, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def close(self):
        self.process.communicate()


def serve():
    import cv2

    cv2.setNumThreads(1)
    for line in sys.stdin:
        began = time.process_time()
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(cv2.imread(line.rstrip("\n")))
        search.switchToSelectiveSearchFast()
        boxes = search.process()
        seconds = time.process_time() - began
        boxes[:, 2:] += boxes[:, :2]
        print(json.dumps([boxes.tolist(), seconds]), flush=True)


def serve_release(checkout):
    sys.path.insert(0, checkout)
    import cv2
    from threadpoolctl import threadpool_limits

    import regionmill

    cv2.setNumThreads(1)
    threadpool_limits(1)
    loaded = set()
    for line in sys.stdin:
        method, path = line.rstrip("\n").split(" ", 1)
        for _ in range(1 if method in loaded else 2):  # the first call compiles
            began = time.process_time()
            boxes = regionmill.propose(path, method).boxes
        loaded.add(method)
        print(json.dumps([boxes.tolist(), time.process_time() - began]), flush=True)


if __name__ == "__main__":
    serve_release(sys.argv[1]) if sys.argv[1:] else serve()
