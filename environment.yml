# Everything that building, testing and linting need. tools/dev creates it.
name: onnxopt
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gxx_linux-64=14.3.0
  - sysroot_linux-64=2.28 # the oldest glibc that the packages run on
  - cmake=4.3.3
  - ninja=1.13.2
  - ccache=4.13.6
  - mold=2.40.4
  # Libraries
  - libonnx=1.22.0
  - libprotobuf=7.35.1
  - onnxruntime-cpp=1.24.2=*cpu # for its headers: the oldest API that --runtime takes
  - cli11=2.7.2
  - fmt=12.2.0
  - nlohmann_json=3.12.0
  - libzip=1.11.4
  - xxhash=0.8.3
  - eigen=5.0.1
  - tomlplusplus=3.3.0
  - catch2=3.16.0
  # Packaging, and the documented examples that the tests run
  - scikit-build-core=1.1.1
  - patchelf=0.19.2
  - auditwheel=6.6.0
  - make=4.4.1
  - parallel=20260922
  - strace=7.2
  - actionlint=1.7.12
  # Linters
  - clang-22=22.1.0 # for the headers that clang-tidy needs
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - ruff=0.15.9
  - mypy=1.20.0
  - python=3.12
  - pip
  - pip:
      # The library that folds and verifies. conda-forge's is older, and folds some operators wrongly.
      - onnxruntime==1.32.0
      # For the tests of the Python module
      - onnx==1.24.0
