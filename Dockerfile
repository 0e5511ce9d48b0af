# Tiltyard as a SageMaker training or processing job. See docs/aws.md.
FROM python:3.11-slim-bookworm

# tini passes SIGTERM on, and reaps the processes that Ray leaves. torch's GPU kernels need a
# C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev tini \
    && rm -rf /var/lib/apt/lists/*

# torch has a layer of its own, since it is most of the image and seldom changes. Its usual build
# needs an NVIDIA driver of 580 or later. For older hosts, name PyTorch's index for CUDA 12.
ARG TORCH_INDEX=
WORKDIR /opt/tiltyard
COPY constraints.txt .
RUN pip install --no-cache-dir --constraint constraints.txt \
    ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch

ARG EXTRAS=box2d,mujoco,postgres,quantize,text
COPY pyproject.toml README.md LICENSE ./
COPY tiltyard tiltyard
RUN pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]" && rm -rf /opt/tiltyard/*

# SageMaker puts /tmp on the job's volume, which has room for a model. It gives the container
# the host's NVIDIA driver where these two ask for it.
ENV HF_HOME=/tmp/huggingface \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_VISIBLE_DEVICES=all \
    PYTHONUNBUFFERED=1

# SageMaker adds `train`, and the plan's processing job `evaluate`.
ENTRYPOINT ["tini", "--", "tiltyard", "aws", "job"]
