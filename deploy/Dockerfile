# From the repository's root: docker build -f deploy/Dockerfile -t regionmill .
FROM python:3.11-slim

# Numba reuses machine code only on the CPU type that it was made for, so name one that all nodes
# have: x86-64-v3 is AVX2, x86-64-v4 is AVX-512, and generic suits any, ARM too.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/var/cache/regionmill

COPY pyproject.toml README.md /src/
COPY regionmill /src/regionmill
COPY deploy/compile_kernels.py /src/
COPY deploy/dask.yaml /etc/dask/regionmill.yaml

RUN python -m venv /opt/regionmill && /opt/regionmill/bin/pip install --no-cache-dir "/src[heic,parquet,s3]"
ENV PATH=/opt/regionmill/bin:$PATH

# Numba's cache depends on the sources' exact times, which image layers round to seconds. It also
# ignores a cache folder that it cannot write to.
RUN find /opt/regionmill -path '*/site-packages/regionmill/*.py' -exec touch -d 2025-01-01 {} + \
    && python -P /src/compile_kernels.py \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR"

RUN useradd --create-home --uid 1000 regionmill
USER 1000
WORKDIR /home/regionmill
CMD ["regionmill", "--help"]
