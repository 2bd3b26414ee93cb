# Training and serving. From the root of a clone:
#   docker build --file docker/Dockerfile --target cuda --tag gela-nav:cuda .
#   docker build --file docker/Dockerfile --target cpu --tag gela-nav:cpu .
#   docker build --file docker/Dockerfile --target light --tag gela-nav:light .
# Ray needs more shared memory than Docker's 64 MB:
#   docker run --gpus all --shm-size 3g --volume "$PWD/runs:/runs" gela-nav:cuda train houses-demo --out houses

FROM python:3.11-slim-bookworm AS base
# Ray's cluster launcher copies files with rsync.
RUN apt-get update && apt-get install -y --no-install-recommends rsync && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 gela && install -d -o gela /runs
ENV PIP_NO_CACHE_DIR=1 NUMBA_CACHE_DIR=/home/gela/.cache/numba
WORKDIR /opt/gela-nav
COPY pyproject.toml constraints.txt README.md ./
COPY core core
COPY sim_bridge sim_bridge
COPY envs envs
COPY agent agent
COPY training training
COPY tools tools
COPY cli cli
ENTRYPOINT ["gela"]
CMD ["--help"]

# `gela sim`, `gela score`, and `gela fly` with a policy server or an exported policy: no PyTorch and no Ray.
FROM base AS light
RUN pip install --constraint constraints.txt ".[onnx]"
USER gela
WORKDIR /runs

# PyTorch's default wheel is its CUDA build. Pass its CPU index as PIP_EXTRA_INDEX_URL to save several gigabytes.
FROM base AS cpu
ARG PIP_EXTRA_INDEX_URL
RUN pip install --constraint constraints.txt ".[train,encoders]"
ENV CUDA_VISIBLE_DEVICES=""
USER gela
WORKDIR /runs

# That wheel brings CUDA's libraries, and `docker run --gpus all` the driver. --compile needs a compiler.
FROM base AS cuda
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN pip install --constraint constraints.txt ".[train,encoders]"
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER gela
WORKDIR /runs

# The same with Vulkan, for AerialVLN's scenes, which you mount at /scenes. They refuse to run as root.
FROM cuda AS scenes
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends libvulkan1 vulkan-tools libegl1 libglvnd0 libx11-6 libxext6 xdg-user-dirs \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=all
USER gela
VOLUME /scenes
CMD ["doctor", "--simulator", "unreal:///scenes"]
