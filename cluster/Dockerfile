# One image for the scheduler, the workers and the command. From the project's root:
#   docker build -f cluster/Dockerfile -t registry.example.com/reco:latest .
# If the command runs elsewhere, match its Python and its Dask (`dask --version`):
#   --build-arg PYTHON=3.12 --build-arg DASK=2025.1.0
ARG PYTHON=3.11
FROM python:${PYTHON}-slim
# Two releases of `distributed` may not understand each other.
ARG DASK=2026.11.0

# Keep freed memory for reuse: Dask's default slows NumPy down.
ENV MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432

COPY pyproject.toml README.md /source/
COPY reco /source/reco
RUN pip install --no-cache-dir "/source[dashboard,deltalake,excel,plot,redis,serve]" \
        "dask==${DASK}" "distributed==${DASK}" \
    && useradd --create-home --uid 1000 reco

USER 1000
WORKDIR /home/reco
CMD ["reco", "--help"]
