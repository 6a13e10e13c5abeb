"""The onnxopt command."""

import os
import sys

from onnxopt._process import executable


def main() -> None:
    os.execv(executable(), ["onnxopt", *sys.argv[1:]])


if __name__ == "__main__":
    main()
